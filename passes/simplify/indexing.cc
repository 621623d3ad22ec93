// Gathers, scatters and their indices.

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/analysis/queries.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

// Whether each element is its own position along one dimension.
bool Counts(const Instruction& value) {
  return value.is(kIota) && IsInteger(value.type()) && BitWidth(value.type()) >= 32 &&
         value.shape.element_count() <= INT32_MAX;
}

// JAX tests every index for wrapping round, even those of an arange.
Instruction* NegativeCount(const Instruction& op, Builder& b) {
  const std::optional<Literal> bound = SplatValue(*op.operand(1));
  const bool never = Counts(*op.operand(0)) && op.as<CompareAttrs>().direction == Comparison::kLt &&
                     bound && bound->GetInteger(0) == 0;
  return never ? b.FillInteger(op.shape, 0) : nullptr;
}

// What gathers and scatters have under different names.
struct IndexedDims {
  Dims& index_map;
  Dims& dropped;
  Dims& operand_batching;
  Dims& indices_batching;
};

IndexedDims IndexedDimsOf(GatherAttrs& a) {
  return {a.start_index_map, a.collapsed_slice_dims, a.operand_batching_dims,
          a.start_indices_batching_dims};
}

IndexedDims IndexedDimsOf(ScatterAttrs& a) {
  return {a.scatter_dims_to_operand_dims, a.inserted_window_dims, a.input_batching_dims,
          a.scatter_indices_batching_dims};
}

// x[arange(n), labels] => a batch of x[i][labels[i]], whose rows later passes can tell apart.
template <typename Indexing>
Instruction* CountAsBatch(const Instruction& op, Builder& b) {
  Indexing attrs = op.as<Indexing>();
  const IndexedDims dims = IndexedDimsOf(attrs);
  const Instruction* indices = op.shape.is_array() ? OperandIf(op, kConcatenate, 1) : nullptr;
  if (indices == nullptr || DimensionsOf(*indices)[0] != attrs.index_vector_dim ||
      dims.index_map.size() < 2 || indices->operands().size() != dims.index_map.size()) {
    return nullptr;
  }
  Instructions columns = indices->operands();
  const auto is_one_column = [&](const Instruction* part) {
    return part->shape.dim(attrs.index_vector_dim) == 1;
  };
  if (!std::ranges::all_of(columns, is_one_column)) return nullptr;
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    if (!Counts(*columns[i])) continue;
    const int64_t along = columns[i]->as<IotaAttrs>().dimension, dim = dims.index_map[i];
    if (along == attrs.index_vector_dim || Contains(dims.indices_batching, along) ||
        !Contains(dims.dropped, dim) ||
        op.operand(0)->shape.dim(dim) != indices->shape.dim(along)) {
      continue;
    }
    const auto place =
        std::ranges::upper_bound(dims.operand_batching, dim) - dims.operand_batching.begin();
    dims.operand_batching.insert(dims.operand_batching.begin() + place, dim);
    dims.indices_batching.insert(dims.indices_batching.begin() + place, along);
    std::erase(dims.index_map, dim);
    std::erase(dims.dropped, dim);
    columns.erase(columns.begin() + i);
    attrs.indices_are_sorted = false;
    Instructions operands = op.operands();
    operands[1] = b.Concatenate(columns, attrs.index_vector_dim);
    return b.Add(op.opcode(), operands, std::move(attrs), op.called);
  }
  return nullptr;
}

}  // namespace

Rules IndexingRules() {
  return {
      {{kCompare}, NegativeCount},
      {{kGather}, CountAsBatch<GatherAttrs>},
      {{kScatter}, CountAsBatch<ScatterAttrs>},
  };
}

}  // namespace meshloom::simplify
