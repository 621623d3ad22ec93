#include "spmd/collectives/matching.h"

#include <algorithm>
#include <utility>

#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

std::optional<Dims> ValuesByDevice(const Instruction& index, int64_t device_count) {
  if (std::optional<Literal> constant = SplatValue(index)) {
    return Dims(device_count, constant->GetInteger(0));
  }
  const Instruction& table = index.is(Opcode::kConvert) ? *index.operand(0) : index;
  if (!table.is(Opcode::kDeviceValue)) return std::nullopt;
  Dims values = table.as<DeviceValueAttrs>().values;
  if (&table == &index) return values;
  for (int64_t& value : values) value = Literal::IntegerScalar(index.type(), value).GetInteger(0);
  return values;
}

// Whether op(all-reduce(x)) is all-reduce(op(x)), and no larger.
bool CommutesWithReduction(const Instruction& op, Opcode combiner) {
  if (op.is(Opcode::kNegate)) return combiner == Opcode::kAdd;
  return op.is(Opcode::kReshape) || op.is(Opcode::kTranspose) || op.is(Opcode::kReverse) ||
         op.is(Opcode::kSlice);
}

}  // namespace

std::optional<std::vector<Dims>> StartsByDevice(const Instruction& slice) {
  if (!slice.is(Opcode::kDynamicSlice)) return std::nullopt;
  std::vector<Dims> starts;
  for (int64_t dim = 0; dim < slice.shape.rank(); ++dim) {
    const Instruction& index = *slice.operand(dim + 1);
    std::optional<Dims> values = ValuesByDevice(index, slice.parent().parent().device_count());
    if (!values) return std::nullopt;
    const int64_t last = slice.operand(0)->dims()[dim] - slice.dims()[dim];
    for (int64_t& value : *values) {
      value = value < 0 && IsUnsigned(index.type()) ? last : std::clamp<int64_t>(value, 0, last);
    }
    starts.push_back(*std::move(values));
  }
  return starts;
}

Instruction* SliceByDevice(Builder& builder, Instruction* x, const std::vector<Dims>& starts,
                           Dims sizes) {
  if (sizes == x->dims()) return x;
  Instructions indices;
  for (const Dims& values : starts) indices.push_back(builder.DeviceValue(values));
  return builder.DynamicSlice(x, indices, std::move(sizes));
}

bool SameCollective(const Instruction& a, const Instruction& b) {
  if (a.opcode() != b.opcode() || a.type() != b.type() ||
      a.as<CollectiveAttrs>().dimensions != b.as<CollectiveAttrs>().dimensions ||
      GroupsInDeviceIds(a) != GroupsInDeviceIds(b)) {
    return false;
  }
  return a.called == b.called || SameComputation(*a.called[0], *b.called[0]);
}

bool IsReadOnce(const Instruction& value) { return value.users().size() == 1 && !value.is_root(); }

Instruction* PendingReduction::Partial() const {
  Instruction* partial = collective->operand(0);
  for (const Instruction* op : after) partial = op->parent().AddClone(*op, {partial});
  return partial;
}

Instruction* PendingReduction::Reduce(Instruction* partial) const {
  Instruction* result = partial->parent().AddClone(*collective, {partial});
  if (!after.empty()) result->shape = partial->shape;
  return result;
}

std::optional<PendingReduction> ReductionEndingIn(Instruction* value, Opcode combiner) {
  PendingReduction reduction;
  for (; IsReadOnce(*value) && CommutesWithReduction(*value, combiner); value = value->operand(0)) {
    reduction.after.push_back(value);
  }
  const bool reduces = value->is(Opcode::kAllReduce) ||
                       (value->is(Opcode::kReduceScatter) && reduction.after.empty());
  if (!reduces || !IsReadOnce(*value) || !value->shape.is_array() ||
      CombinerOpcode(*value->called[0]) != combiner) {
    return std::nullopt;
  }
  std::ranges::reverse(reduction.after);
  reduction.collective = value;
  return reduction;
}

}  // namespace meshloom
