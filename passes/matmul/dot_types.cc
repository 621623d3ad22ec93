#include "passes/matmul/dot_types.h"

#include "ir/ops/op_table.h"

namespace meshloom {

using enum ElementType;

ElementType CommonFloatType(const Instruction& dot, const Target& target) {
  const ElementType lhs = dot.operand(0)->type(), rhs = dot.operand(1)->type();
  if (lhs == kF64 || rhs == kF64 || dot.type() == kF64) return kF64;
  for (const ElementType half : {kBF16, kF16}) {
    const auto held = [&](ElementType type) { return type == half || ByteWidth(type) == 1; };
    if (target.capabilities().has_half_units && held(lhs) && held(rhs)) return half;
  }
  return kF32;
}

ElementType KernelOperandType(const Instruction& dot, const Target& target) {
  const ElementType lhs = dot.operand(0)->type(), rhs = dot.operand(1)->type();
  if (IsFloat(lhs) || IsFloat(rhs) || IsFloat(dot.type())) {
    const bool halves = lhs == rhs && (lhs == kBF16 || lhs == kF16) && dot.type() != kF64;
    return halves ? lhs : CommonFloatType(dot, target);
  }
  const ElementType sum = ByteWidth(dot.type()) > 4 ? kS64 : kS32;
  return lhs == rhs && (lhs == kS8 || lhs == kU8) && sum == kS32 ? lhs : sum;
}

bool ReadsSignedBytes(const Instruction& dot) {
  const auto both = [&](auto test) { return test(*dot.operand(0)) && test(*dot.operand(1)); };
  return both([](const Instruction& x) { return x.type() == kS8; }) ||
         (dot.type() == kS32 && both([](const Instruction& x) {
            return x.is(Opcode::kConvert) && x.type() == kS32 && x.operand(0)->type() == kS8;
          }));
}

bool ReadNarrowIntegers(Instruction& dot) {
  if (dot.operand(0)->type() == kS8 || !ReadsSignedBytes(dot)) return false;
  for (int side : {0, 1}) dot.SetOperand(side, dot.operand(side)->operand(0));
  return true;
}

bool ReadNarrowFloats(Instruction& dot) {
  const auto is_widened = [](const Instruction* x) {
    return x->is(Opcode::kConvert) && x->type() == kF32 && ByteWidth(x->operand(0)->type()) <= 2;
  };
  if (*PrecisionOf(dot) != DotPrecision() || !IsFloat(dot.type()) || !is_widened(dot.operand(0)) ||
      !is_widened(dot.operand(1)))
    return false;
  for (int side : {0, 1}) dot.SetOperand(side, dot.operand(side)->operand(0));
  return true;
}

bool RoundOperandsToTf32(Builder& b, Instruction& dot) {
  if (!PrecisionOf(dot)->info().tf32 || dot.operand(0)->type() != kF32) return false;
  for (int side : {0, 1}) {
    dot.SetOperand(side, b.Add(Opcode::kReducePrecision, {dot.operand(side)},
                               ReducePrecisionAttrs{kTf32ExponentBits, kTf32MantissaBits}));
  }
  return true;
}

}  // namespace meshloom
