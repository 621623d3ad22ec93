#include "runtime/kernel/integer_range.h"

#include <algorithm>

namespace meshloom {
namespace {

// As if integers never wrapped.
std::optional<IntegerRange> UnwrappedRange(Opcode opcode, IntegerRange a, IntegerRange b) {
  switch (opcode) {
    case Opcode::kAdd:
      return IntegerRange{a.low + b.low, a.high + b.high};
    case Opcode::kSubtract:
      return IntegerRange{a.low - b.high, a.high - b.low};
    case Opcode::kAnd:
      if (a.low < 0) std::swap(a, b);
      if (a.low < 0) return std::nullopt;
      return IntegerRange{0, b.low < 0 ? a.high : std::min(a.high, b.high)};
    case Opcode::kShiftRightArithmetic:
    case Opcode::kShiftRightLogical: {
      // The two differ where the top bit is set.
      const bool divides = opcode == Opcode::kShiftRightLogical ? a.low >= 0 : a.high <= INT32_MAX;
      const int64_t least = std::clamp<int64_t>(b.low, 0, 31);
      if (!divides) return std::nullopt;
      return IntegerRange{std::min<int64_t>(a.low >> least, 0),
                          std::max<int64_t>(a.high >> least, 0)};
    }
    case Opcode::kSelect:
      return IntegerRange{std::min(a.low, b.low), std::max(a.high, b.high)};
    case Opcode::kBitcastConvert:
    case Opcode::kConvert:
      return a;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<IntegerRange> RangeOf(ElementType type) {
  if (!IsInteger(type) || BitWidth(type) > 32) return std::nullopt;
  const int64_t count = int64_t{1} << BitWidth(type);
  return IsSigned(type) ? IntegerRange{-count / 2, count / 2 - 1} : IntegerRange{0, count - 1};
}

std::optional<IntegerRange> RangeOf(const Value& value,
                                    absl::Span<const std::optional<IntegerRange>> earlier) {
  const std::optional<IntegerRange> any = RangeOf(value.type);
  if (!any) return std::nullopt;
  if (const auto* constant = std::get_if<ConstantOp>(&value.op)) {
    const int64_t number = IsSigned(value.type) ? static_cast<int32_t>(constant->bits)
                                                : static_cast<int64_t>(constant->bits);
    return IntegerRange{number, number};
  }
  const auto* op = std::get_if<ComputeOp>(&value.op);
  if (op == nullptr) return any;
  const std::optional<IntegerRange>& a =
      earlier[op->operands[op->opcode == Opcode::kSelect ? 1 : 0]];
  const std::optional<IntegerRange>& b = earlier[op->operands.back()];
  const std::optional<IntegerRange> range =
      a && b ? UnwrappedRange(op->opcode, *a, *b) : std::nullopt;
  return range && range->Within(*any) ? range : any;
}

}  // namespace meshloom
