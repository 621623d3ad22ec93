// Elementwise ops.

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "ir/analysis/queries.h"
#include "ir/values/narrow_float.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

bool IsFilledWith(const Instruction& value, const Literal& scalar) {
  const std::optional<Literal> splat = SplatValue(value);
  return splat && *splat == scalar;
}

Instruction* Copy(const Instruction& op, Builder& /*b*/) { return op.operand(0); }

// Which zero a sum of zeros gives depends on how it is done, so either will do.
bool IsSum(const Instruction* value) {
  for (;; value = value->operand(0)) {
    // In these types, a sum that is not zero often underflows to -0.
    if (value->type() == ElementType::kF16 || IsFloat8(value->type())) return false;
    if (!value->is(kConvert) && !value->is(kReshape) && !value->is(kTranspose)) break;
  }
  if (value->is(kReduce) || value->is(kAllReduce) || value->is(kReduceScatter)) {
    return CombinerOpcode(*value->called[0]) == kAdd;
  }
  return PrecisionOf(*value) != nullptr;
}

// x + -0, x - 0 => x. The other zero turns -0 into 0, but no square is -0.
Instruction* ZeroTerm(const Instruction& op, Builder& /*b*/) {
  for (int side = 1; side >= (op.is(kAdd) ? 0 : 1); --side) {
    const std::optional<Literal> term = SplatValue(*op.operand(side));
    if (!term || term->GetDouble(0) != 0) continue;
    Instruction* x = op.operand(1 - side);
    const bool is_square = x->is(kMultiply) && x->operand(0) == x->operand(1);
    if (!IsFloat(op.type()) || std::signbit(term->GetDouble(0)) == op.is(kAdd) || is_square ||
        IsSum(x))
      return x;
  }
  return nullptr;
}

// 1 * x, maximum(x, -inf), ... => x
Instruction* IdentityOperand(const Instruction& op, Builder& /*b*/) {
  for (int side : {1, 0}) {
    const std::optional<Literal> splat = SplatValue(*op.operand(side));
    if (splat && splat == IdentityOf(op.opcode(), op.type())) return op.operand(1 - side);
  }
  return nullptr;
}

// x << 0, x / 1, power(x, 1) => x
Instruction* RightIdentity(const Instruction& op, Builder& /*b*/) {
  return IsSplatOf(*op.operand(1), op.is(kDivide) || op.is(kPower) ? 1 : 0) ? op.operand(0)
                                                                            : nullptr;
}

// x * 0, x & 0 => 0 and x | ~0 => ~0. Not for floats, where x may be infinite.
Instruction* AbsorbingOperand(const Instruction& op, Builder& /*b*/) {
  if (IsFloat(op.type())) return nullptr;
  const Literal absorbing = Literal::IntegerScalar(op.type(), op.is(kOr) ? -1 : 0);
  for (Instruction* operand : op.operands()) {
    if (IsFilledWith(*operand, absorbing)) return operand;
  }
  return nullptr;
}

// x & x, maximum(x, x), ... => x
Instruction* Idempotent(const Instruction& op, Builder& /*b*/) {
  return op.operand(0) == op.operand(1) ? op.operand(0) : nullptr;
}

// -(-x), ~(~x) => x
Instruction* Involution(const Instruction& op, Builder& /*b*/) {
  const Instruction* inner = OperandIf(op, op.opcode());
  return inner == nullptr ? nullptr : inner->operand(0);
}

// (x + 1) + 2 => x + (1 + 2), for integers, where it is exact.
Instruction* GatherConstants(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, op.opcode());
  if (inner == nullptr || !IsInteger(op.type()) || OnlyUser(*inner) == nullptr ||
      !SplatValue(*op.operand(1)) || !SplatValue(*inner->operand(1))) {
    return nullptr;
  }
  return b.Binary(op.opcode(), inner->operand(0),
                  b.Binary(op.opcode(), inner->operand(1), op.operand(1)));
}

// power(x, 0.5) stays: it differs from sqrt(x) at -0 and -inf.
Instruction* SmallPower(const Instruction& op, Builder& b) {
  Instruction* x = op.operand(0);
  const Instruction& exponent = *op.operand(1);
  if (IsSplatOf(exponent, 0)) return b.FillInteger(op.shape, 1);
  if (IsSplatOf(exponent, 2)) return b.Binary(kMultiply, x, x);
  if (IsSplatOf(exponent, 3) && !IsNarrowFloat(op.type())) {
    return b.Binary(kMultiply, b.Binary(kMultiply, x, x), x);
  }
  if (IsSplatOf(exponent, -1) && IsFloat(op.type()))
    return b.Binary(kDivide, b.Fill(op.shape, 1), x);
  return nullptr;
}

// x / 8 => x * 0.125. Other divisors have no exact reciprocal.
Instruction* FloatDivision(const Instruction& op, Builder& b) {
  const std::optional<Literal> divisor = SplatValue(*op.operand(1));
  if (!divisor || !IsFloat(op.type())) return nullptr;
  int exponent = 0;
  const double fraction = std::frexp(divisor->GetDouble(0), &exponent);
  const FloatFormat format = FormatOf(op.type());
  const bool reciprocal_is_normal =
      std::abs(exponent - 1) < std::min(format.bias(), format.max_exponent());
  if (std::abs(fraction) != 0.5 || !reciprocal_is_normal) return nullptr;
  return b.Binary(kMultiply, op.operand(0), b.Fill(op.shape, 1 / divisor->GetDouble(0)));
}

// x / 8 => x >> 3 and x % 8 => x & 7, for unsigned arrays. Scalars stay in the form that offsets
// computed on the host take.
Instruction* UnsignedDivision(const Instruction& op, Builder& b) {
  if (!IsUnsigned(op.type()) || op.dims().empty()) return nullptr;
  const std::optional<Literal> divisor = SplatValue(*op.operand(1));
  if (!divisor || !std::has_single_bit(divisor->GetBits(0))) return nullptr;
  const uint64_t bit = divisor->GetBits(0);
  if (op.is(kRemainder)) return b.Binary(kAnd, op.operand(0), b.FillInteger(op.shape, bit - 1));
  return b.Binary(kShiftRightLogical, op.operand(0),
                  b.FillInteger(op.shape, std::countr_zero(bit)));
}

Instruction* KnownSelect(const Instruction& op, Builder& b) {
  if (op.operand(1) == op.operand(2)) return op.operand(1);
  if (const std::optional<Literal> condition = SplatValue(*op.operand(0))) {
    return op.operand(condition->GetBits(0) != 0 ? 1 : 2);
  }
  const Instruction* negation = OperandIf(op, kNot);
  if (negation == nullptr) return nullptr;
  return b.Select(negation->operand(0), op.operand(2), op.operand(1));
}

// x <= x => true, where there is no NaN.
Instruction* SelfComparison(const Instruction& op, Builder& b) {
  if (op.operand(0) != op.operand(1) || IsFloat(op.operand(0)->type())) return nullptr;
  using enum Comparison;
  const Comparison direction = op.as<CompareAttrs>().direction;
  return b.FillInteger(op.shape, direction == kEq || direction == kLe || direction == kGe ? 1 : 0);
}

// Whether `to` has every value of `from`, and is the same kind of number. Kinds differ in what
// a later conversion does out of range: floats saturate and integers wrap.
bool Widens(ElementType from, ElementType to) {
  if (from == ElementType::kPred) return FormatOf(to).has_zero();
  if (IsFloat(from) && IsFloat(to)) return HoldsEveryValue(to, from);
  return IsInteger(from) && IsInteger(to) && BitWidth(to) > BitWidth(from) &&
         (IsSigned(to) || IsUnsigned(from));
}

// Skips a conversion that loses nothing. One that rounds always stays.
Instruction* MergeConverts(const Instruction& op, Builder& b) {
  if (op.operand(0)->type() == op.type()) return op.operand(0);
  const Instruction* inner = OperandIf(op, kConvert);
  if (inner == nullptr || !Widens(inner->operand(0)->type(), inner->type())) return nullptr;
  return b.Convert(inner->operand(0), op.type());
}

Instruction* MergeBitcasts(const Instruction& op, Builder& b) {
  if (op.operand(0)->shape == op.shape) return op.operand(0);
  const Instruction* inner = OperandIf(op, kBitcastConvert);
  if (inner == nullptr || BitWidth(inner->operand(0)->type()) != BitWidth(op.type())) {
    return nullptr;
  }
  return b.BitcastConvert(inner->operand(0), op.type());
}

// f(broadcast(x), broadcast(y)) => broadcast(f(x, y)), along the dimensions that neither has.
Instruction* ComputeBeforeBroadcast(const Instruction& op, Builder& b) {
  Dims used;
  for (const Instruction* operand : op.operands()) {
    if (operand->is(kBroadcast)) {
      used = Concat(used, DimensionsOf(*operand));
    } else if (!operand->dims().empty()) {
      return nullptr;
    }
  }
  const Dims unused = Complement(op.shape.rank(), used);
  if (unused.empty() || (op.is(kBitcastConvert) && op.operand(0)->dims() != op.dims()))
    return nullptr;
  const Dims kept = Complement(op.shape.rank(), unused);
  const Dims sizes = Pick(op.dims(), kept);
  const Dims renumbered = InversePermutation(Concat(kept, unused));
  Instructions operands;
  for (Instruction* operand : op.operands()) {
    operands.push_back(
        operand->is(kBroadcast)
            ? b.Broadcast(operand->operand(0), sizes, Pick(renumbered, DimensionsOf(*operand)))
            : b.Broadcast(operand, sizes));
  }
  return b.Broadcast(b.Add(op.opcode(), op.shape.WithDims(sizes), operands, op.attrs), op.dims(),
                     kept);
}

}  // namespace

Rules ArithmeticRules() {
  return {
      {{kCopy}, Copy},
      {{kAdd, kSubtract}, ZeroTerm},
      {{kAnd, kMaximum, kMinimum, kMultiply, kOr, kXor}, IdentityOperand},
      {{kDivide, kPower, kShiftLeft, kShiftRightArithmetic, kShiftRightLogical}, RightIdentity},
      {{kAnd, kMultiply, kOr}, AbsorbingOperand},
      {{kAnd, kMaximum, kMinimum, kOr}, Idempotent},
      {{kNegate, kNot}, Involution},
      {{kAdd, kMultiply}, GatherConstants},
      {{kPower}, SmallPower},
      {{kDivide}, FloatDivision},
      {{kDivide, kRemainder}, UnsignedDivision},
      {{kSelect}, KnownSelect},
      {{kCompare}, SelfComparison},
      {{kConvert}, MergeConverts},
      {{kBitcastConvert}, MergeBitcasts},
      {OpsWith(kElementwise, {kBitcastConvert}), ComputeBeforeBroadcast},
  };
}

}  // namespace meshloom::simplify
