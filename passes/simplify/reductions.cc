// Reductions, running reductions and sorts.

#include <algorithm>
#include <optional>

#include "ir/analysis/projection.h"
#include "ir/analysis/queries.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

// A reduction that meets one element at a time just combines it with the initial value.
Instruction* ReduceOneElement(const Instruction& op, Builder& b) {
  const std::optional<Opcode> opcode = CombinerOpcode(*op.called[0]);
  if (!opcode || Product(Pick(op.operand(0)->dims(), DimensionsOf(op))) != 1) return nullptr;
  Instruction* x = b.Reshape(op.operand(0), op.dims());
  return IsIdentityFor(*op.called[0], *op.operand(1)) ? x : b.Binary(*opcode, x, op.operand(1));
}

Instruction* ScanOneElement(const Instruction& op, Builder& b) {
  const bool has_inits = op.operands().size() > op.shape.leaf_count();
  const int64_t length = op.operand(0)->shape.dim(op.as<CumulativeAttrs>().dimension);
  return length == 1 && !has_inits ? AsResultOf(op, op.operands(), b) : nullptr;
}

// reduce(reduce(x)) => reduce(x), unless the inner one rounds to a narrow type.
Instruction* MergeReduces(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, kReduce);
  if (inner == nullptr || OnlyUser(*inner) == nullptr ||
      !IsIdentityFor(*inner->called[0], *inner->operand(1))) {
    return nullptr;
  }
  const std::optional<Opcode> opcode = CombinerOpcode(*inner->called[0]);
  const bool rounds = IsNarrowFloat(op.type()) && (opcode == kAdd || opcode == kMultiply);
  if (rounds || opcode != CombinerOpcode(*op.called[0])) return nullptr;
  const Dims kept = Complement(inner->operand(0)->shape.rank(), DimensionsOf(*inner));
  Dims dims = Concat(DimensionsOf(*inner), Pick(kept, DimensionsOf(op)));
  std::ranges::sort(dims);
  return b.Reduce(inner->operand(0), op.operand(1), dims, op.called[0]);
}

// reduce(transpose(x)) => reduce(x), if the dimensions that remain keep their order.
Instruction* ReduceOfTranspose(const Instruction& op, Builder& b) {
  const Instruction* transpose = OperandIf(op, kTranspose);
  if (transpose == nullptr || !CombinerOpcode(*op.called[0])) return nullptr;
  const int64_t rank = transpose->shape.rank();
  const Dims kept = Pick(DimensionsOf(*transpose), Complement(rank, DimensionsOf(op)));
  if (!std::ranges::is_sorted(kept)) return nullptr;
  return b.Reduce(transpose->operand(0), op.operand(1), Complement(rank, kept), op.called[0]);
}

// max(x - max(x)) => max(x) - max(x), which is 0 or NaN. Code that shifts its scores and then calls
// a library's softmax has this, and would make them twice.
Instruction* MaximumOfShifted(const Instruction& op, Builder& b) {
  const auto is_maximum = [](const Instruction& reduce) {
    return reduce.is(kReduce) && CombinerOpcode(*reduce.called[0]) == kMaximum &&
           IsIdentityFor(*reduce.called[0], *reduce.operand(1));
  };
  const Instruction* shifted = OperandIf(op, kSubtract);
  const Instruction* shift = shifted == nullptr ? nullptr : OperandIf(*shifted, kBroadcast, 1);
  if (shift == nullptr || !IsFloat(op.type()) || !is_maximum(op)) return nullptr;
  Instruction* largest = shift->operand(0);
  if (largest->is(kReshape)) largest = largest->operand(0);
  if (!is_maximum(*largest) || largest->operand(0) != shifted->operand(0) ||
      largest->attrs != op.attrs || Projection::OfBroadcast(*shift) != Projection::OfReduce(op)) {
    return nullptr;
  }
  return b.Binary(kSubtract, largest, largest);
}

Instruction* SortOneElement(const Instruction& op, Builder& b) {
  const int64_t length = op.operand(0)->shape.dim(op.as<SortAttrs>().dimensions[0]);
  return length == 1 ? AsResultOf(op, op.operands(), b) : nullptr;
}

}  // namespace

Rules ReductionRules() {
  return {
      {{kCumulative}, ScanOneElement}, {{kReduce}, ReduceOneElement}, {{kReduce}, MergeReduces},
      {{kReduce}, ReduceOfTranspose},  {{kReduce}, MaximumOfShifted}, {{kSort}, SortOneElement},
  };
}

}  // namespace meshloom::simplify
