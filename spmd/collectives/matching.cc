#include "spmd/collectives/matching.h"

#include <algorithm>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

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

// Whether all of its elements are one number, which need not be known when compiling.
bool IsUniform(const Instruction& value) {
  return SplatValue(value) || (value.is(Opcode::kBroadcast) && value.operand(0)->shape.rank() == 0);
}

// The operand that holds the reduction.
Instruction* ReducedOperand(const Instruction& op) {
  const auto varying =
      std::ranges::find_if_not(op.operands(), [](auto* x) { return IsUniform(*x); });
  return varying != op.operands().end() ? *varying : op.operand(0);
}

// A choice between a value and zero scales it too. Integers are left out, because a narrow sum
// wraps.
bool WidensOrScales(const Instruction& op) {
  if (op.operands().empty() || !IsFloat(op.type())) return false;
  const Instruction* reduced = ReducedOperand(op);
  if (!IsFloat(reduced->type())) return false;
  if (op.is(Opcode::kConvert)) return ByteWidth(op.type()) > ByteWidth(reduced->type());
  const auto is_uniform = [](const Instruction* x) { return IsUniform(*x); };
  if (std::ranges::count_if(op.operands(), is_uniform) + 1 != std::ssize(op.operands()))
    return false;
  if (op.is(Opcode::kSelect)) {
    const std::optional<Literal> other = SplatValue(*op.operand(op.operand(1) == reduced ? 2 : 1));
    return other && other->GetDouble(0) == 0;
  }
  return op.is(Opcode::kMultiply) || (op.is(Opcode::kDivide) && op.operand(0) == reduced);
}

// A reduce-scatter's operand is larger than its result, so an op must not care about sizes.
bool TakesAnySize(const Instruction* op) {
  return Has(*op, kElementwise) || op->is(Opcode::kTranspose);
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

Dims PendingReduction::ScatteredDims() const {
  Dims dims = collective->as<CollectiveAttrs>().dimensions;
  for (const Instruction* op : after) {
    if (op->is(Opcode::kTranspose))
      dims = Pick(InversePermutation(op->as<DimensionsAttrs>().dimensions), dims);
  }
  return dims;
}

Instructions PendingReduction::Scales() const {
  Instructions scales;
  for (const Instruction* op : after) {
    for (const Instruction* x : op->operands()) {
      if (x != ReducedOperand(*op) && !SplatValue(*x)) scales.push_back(x->operand(0));
    }
  }
  return scales;
}

Instruction* PendingReduction::Partial() const {
  Instruction* partial = collective->operand(0);
  for (const Instruction* op : after) {
    Builder builder(*op);
    Instructions operands = op->operands();
    for (Instruction*& operand : operands) {
      if (operand == ReducedOperand(*op)) {
        operand = partial;
        continue;
      }
      const std::optional<Literal> constant = SplatValue(*operand);
      operand = builder.Broadcast(constant ? builder.Constant(*constant) : operand->operand(0),
                                  partial->dims());
    }
    const Dims sizes = op->is(Opcode::kTranspose)
                           ? Pick(partial->dims(), op->as<DimensionsAttrs>().dimensions)
                       : Has(*op, kElementwise) ? partial->dims()
                                                : op->dims();
    partial = op->parent().AddClone(*op, operands);
    partial->shape = op->shape.WithDims(sizes);
  }
  return partial;
}

Instruction* PendingReduction::Reduce(Instruction* partial) const {
  Instruction* result = partial->parent().AddClone(*collective, {partial});
  if (after.empty()) return result;
  result->shape = after.back()->shape;
  if (partial->type() != collective->type())
    result->called = {Builder(*result).Combiner(Opcode::kAdd, partial->type())};
  CollectiveAttrs attrs = result->as<CollectiveAttrs>();
  attrs.dimensions = ScatteredDims();
  result->attrs = std::move(attrs);
  return result;
}

Instruction* SourceOfTerm(Instruction* value, Opcode combiner, bool into_wider_sum,
                          Instructions& between) {
  const auto commutes = [&](const Instruction& op) {
    return CommutesWithReduction(op, combiner) || (into_wider_sum && WidensOrScales(op));
  };
  for (; IsReadOnce(*value) && commutes(*value); value = ReducedOperand(*value)) {
    between.push_back(value);
  }
  return value;
}

std::optional<PendingReduction> ReductionEndingIn(Instruction* value, Opcode combiner,
                                                  bool into_wider_sum) {
  PendingReduction reduction;
  value = SourceOfTerm(value, combiner, into_wider_sum, reduction.after);
  const bool scatters = value->is(Opcode::kReduceScatter) &&
                        (into_wider_sum ? std::ranges::all_of(reduction.after, TakesAnySize)
                                        : reduction.after.empty());
  const bool reduces = value->is(Opcode::kAllReduce) || scatters;
  if (!reduces || !IsReadOnce(*value) || !value->shape.is_array() ||
      CombinerOpcode(*value->called[0]) != combiner) {
    return std::nullopt;
  }
  std::ranges::reverse(reduction.after);
  reduction.collective = value;
  return reduction;
}

}  // namespace meshloom
