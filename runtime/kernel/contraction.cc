#include "runtime/kernel/contraction.h"

#include <cstdlib>

namespace meshloom {

Dims MatrixProgram::DimsOf(Axis axis) const {
  const int64_t rank = program.dims.size();
  const int64_t bounds[] = {0, batch_rank, rank - column_rank, rank};
  return Sequence(bounds[static_cast<int>(axis)], bounds[static_cast<int>(axis) + 1]);
}

MatrixProgram::Stream MatrixProgram::MainStream() const {
  const std::vector<uint64_t> varying = VaryingDims(program);
  Stream main;
  double most = 0;
  const auto consider = [&](const IndexMap& map) {
    const uint64_t indirect = map.dynamic == kNoValue ? 0 : varying[map.dynamic];
    double elements = 1;
    std::optional<Axis> contiguous;
    for (const Axis axis : kAxes) {
      for (const int64_t d : DimsOf(axis)) {
        const bool direct = (indirect >> d & 1) == 0;
        if (!direct || map.affine.strides[d] != 0) elements *= program.dims[d];
        if (direct && std::abs(map.affine.strides[d]) == 1 && program.dims[d] > 1)
          contiguous = axis;
      }
    }
    if (contiguous.value_or(Axis::kBatch) == Axis::kBatch || elements <= most) return;
    most = elements;
    main = {&map, *contiguous};
  };
  for (const Store& store : program.stores) consider(store.to);
  for (const Value& value : program.values) {
    if (const auto* load = std::get_if<LoadOp>(&value.op)) consider(load->from);
  }
  return main;
}

}  // namespace meshloom
