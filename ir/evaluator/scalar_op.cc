#include "ir/evaluator/scalar_op.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <type_traits>

#include "ir/ops/math_functions.h"
#include "ir/ops/op_table.h"
#include "ir/values/narrow_float.h"

namespace meshloom::evaluator {
namespace {

using enum Opcode;

// These rows read best one to a line.
// clang-format off
double FloatArithmetic(Opcode opcode, double a, double b) {
  switch (opcode) {
    case kCopy: return a;
    case kLogistic: return 1 / (1 + std::exp(-a));
    case kNegate: return -a;
    case kSign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case kAdd: return a + b;
    case kDivide: return a / b;
    case kMaximum: return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b;
    case kMinimum: return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b;
    case kMultiply: return a * b;
    case kSubtract: return a - b;
    default: break;
  }
  const std::optional<double> result = WithMathFunction<double>(opcode, [&](auto function) {
    if constexpr (std::is_invocable_v<decltype(function), double>) return function(a);
    else return function(a, b);
  });
  if (!result) Unhandled(opcode);
  return *result;
}
// clang-format on

bool IsNegative(ElementType type, Word a) { return IsSigned(type) && static_cast<int64_t>(a) < 0; }

std::strong_ordering IntegerOrder(ElementType type, Word a, Word b) {
  return IsSigned(type) ? static_cast<int64_t>(a) <=> static_cast<int64_t>(b) : a <=> b;
}

Word Quotient(ElementType type, Word a, Word b) {
  if (b == 0) return ~Word{0};
  if (!IsSigned(type)) return a / b;
  return b == ~Word{0} ? -a : static_cast<int64_t>(a) / static_cast<int64_t>(b);
}

Word IntegerPower(ElementType type, Word base, Word exponent) {
  if (IsNegative(type, exponent)) return base == 1 ? 1 : 0;
  Word power = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent % 2 != 0) power *= base;
  }
  return power;
}

Word HighProduct(ElementType type, Word a, Word b) {
  __extension__ using Wide = unsigned __int128;
  const auto widen = [&](Word x) { return IsNegative(type, x) ? -Wide{-x} : Wide{x}; };
  return widen(a) * widen(b) >> BitWidth(type);
}

Word ShiftRightArithmetic(ElementType type, Word a, Word count) {
  const int unused = 64 - BitWidth(type);
  const int64_t extended = static_cast<int64_t>(a << unused) >> unused;
  return extended >> std::min<Word>(count, 63);
}

// clang-format off
Word IntegerArithmetic(Opcode opcode, ElementType type, Word a, Word b) {
  const Word width = BitWidth(type);
  switch (opcode) {
    case kAbs: return IsNegative(type, a) ? -a : a;
    case kClz: return width - std::bit_width(BitsFromWord(type, a));
    case kNegate: return -a;
    case kNot: return type == ElementType::kPred ? a ^ 1 : ~a;
    case kPopcnt: return std::popcount(BitsFromWord(type, a));
    case kSign: return IsNegative(type, a) ? ~Word{0} : std::min<Word>(a, 1);
    case kAdd: return a + b;
    case kAnd: return a & b;
    case kDivide: return Quotient(type, a, b);
    case kMaximum: return std::is_lt(IntegerOrder(type, a, b)) ? b : a;
    case kMinimum: return std::is_lt(IntegerOrder(type, a, b)) ? a : b;
    case kMulHi: return HighProduct(type, a, b);
    case kMultiply: return a * b;
    case kOr: return a | b;
    case kPower: return IntegerPower(type, a, b);
    case kRemainder: return a - Quotient(type, a, b) * b;
    case kShiftLeft: return b < width ? a << b : 0;
    case kShiftRightArithmetic: return ShiftRightArithmetic(type, a, b);
    case kShiftRightLogical: return b < width ? BitsFromWord(type, a) >> b : 0;
    case kSubtract: return a - b;
    case kXor: return a ^ b;
    case kCopy: return a;
    default: Unhandled(opcode);
  }
}

bool Holds(Comparison direction, std::partial_ordering order) {
  switch (direction) {
    case Comparison::kEq: return std::is_eq(order);
    case Comparison::kNe: return std::is_neq(order);
    case Comparison::kLt: return std::is_lt(order);
    case Comparison::kLe: return std::is_lteq(order);
    case Comparison::kGt: return std::is_gt(order);
    default: return std::is_gteq(order);
  }
}
// clang-format on

Word Arithmetic(Opcode opcode, ElementType type, Word a, Word b) {
  if (IsFloat(type)) return AsWord(FloatArithmetic(opcode, AsDouble(a), AsDouble(b)));
  return IntegerArithmetic(opcode, type, a, b);
}

// For a type below f64 the product is exact, and an inexact sum is made odd, so that rounding it
// to that type gives what rounding once would have.
Word FusedMultiplyAdd(ElementType type, double a, double b, double c) {
  const double sum = std::fma(a, b, c);
  if (type == ElementType::kF64 || !std::isfinite(sum)) return AsWord(sum);
  const double product = a * b;
  const double lost = std::abs(product) > std::abs(c) ? product - sum + c : c - sum + product;
  if (lost == 0 || AsWord(sum) % 2 != 0) return AsWord(sum);
  return AsWord(std::nextafter(sum, std::copysign(HUGE_VAL, lost)));
}

}  // namespace

std::partial_ordering Order(ElementType type, FloatOrder order, Word a, Word b) {
  if (!IsFloat(type)) return IntegerOrder(type, a, b);
  if (order == FloatOrder::kPartial) return AsDouble(a) <=> AsDouble(b);
  const auto key = [order](Word x) {
    if (order == FloatOrder::kWeak && std::isnan(AsDouble(x))) return ~Word{0};
    if (order == FloatOrder::kWeak && AsDouble(x) == 0) x = 0;
    return x >> 63 != 0 ? ~x : x | Word{1} << 63;
  };
  return key(a) <=> key(b);
}

// Works on the stored bits, so that subnormals round as they do in the type itself.
Word ReducePrecision(ElementType type, const ReducePrecisionAttrs& target, Word value) {
  if (std::isnan(AsDouble(value))) return value;
  const ElementType carrier = IsFloat8(type) ? ElementType::kF32 : type;
  const FloatFormat format = FormatOf(carrier);
  Word bits = BitsFromWord(carrier, AsWord(std::abs(AsDouble(value))));
  if (target.mantissa_bits < format.mantissa_bits) {
    const int64_t dropped = format.mantissa_bits - target.mantissa_bits;
    bits += (Word{1} << (dropped - 1)) - 1 + (bits >> dropped & 1);
    bits = bits >> dropped << dropped;
  }
  double magnitude = AsDouble(WordFromBits(carrier, bits));
  if (target.exponent_bits < format.exponent_bits) {
    const int64_t exponent = static_cast<int64_t>(bits >> format.mantissa_bits) - format.bias();
    const int bias = FloatFormat{static_cast<int>(target.exponent_bits)}.bias();
    if (exponent > bias) magnitude = HUGE_VAL;
    if (exponent <= -bias) magnitude = 0;
  }
  return AsWord(std::copysign(magnitude, AsDouble(value)));
}

ScalarOp::ScalarOp(const Instruction& op)
    : opcode_(op.opcode()), operand_type_(op.operand(0)->type()), result_type_(op.type()) {
  if (op.is(kCompare)) compare_ = op.as<CompareAttrs>();
  if (op.is(kReducePrecision)) precision_ = op.as<ReducePrecisionAttrs>();
}

Word ScalarOp::Apply(Word a, Word b, Word c) const {
  switch (opcode_) {
    case kBitcastConvert:
      return WordFromBits(result_type_, BitsFromWord(operand_type_, a));
    case kClamp:
      return Arithmetic(kMinimum, result_type_, c, Arithmetic(kMaximum, result_type_, b, a));
    case kCompare:
      return Holds(compare_.direction, Order(operand_type_, compare_.order, a, b)) ? 1 : 0;
    case kConvert:
      return ConvertWord(operand_type_, result_type_, a);
    case kFma:
      return FusedMultiplyAdd(result_type_, AsDouble(a), AsDouble(b), AsDouble(c));
    case kIsFinite:
      return std::isfinite(AsDouble(a)) ? 1 : 0;
    case kReducePrecision:
      return ReducePrecision(result_type_, precision_, a);
    case kSelect:
      return a != 0 ? b : c;
    default:
      return Arithmetic(opcode_, result_type_, a, b);
  }
}

}  // namespace meshloom::evaluator
