#include "backend_cpu/scalar_primitives.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "ir/ops/math_functions.h"
#include "ir/values/narrow_float.h"

namespace meshloom::cpu {
namespace {

using enum Opcode;

template <typename T>
T Read(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <typename Function, typename... In, size_t... kIndex>
void MapWith(const Tile* tiles, const int32_t* slots, int64_t rows, int64_t cols,
             std::index_sequence<kIndex...>) {
  const Tile out = tiles[slots[0]];
  const Tile in[] = {tiles[slots[kIndex + 1]]...};
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < cols; ++c) {
      const auto result = Function()(Read<In>(in[kIndex].At(r, c).data)...);
      std::memcpy(out.At(r, c).data, &result, sizeof(result));
    }
  }
}

// The primitive that applies a lambda without captures to inputs of the types `In`.
template <typename... In, typename Function>
Primitive Map(Function) {
  return [](const Tile* tiles, const int32_t* slots, int64_t rows, int64_t cols) {
    MapWith<Function, In...>(tiles, slots, rows, cols, std::index_sequence_for<In...>());
  };
}

// Calls `visit` with a value of the lane type.
Primitive ForLane(ElementType type, auto visit) {
  switch (type) {
    case ElementType::kS32:
      return visit(int32_t{});
    case ElementType::kS64:
      return visit(int64_t{});
    case ElementType::kU64:
      return visit(uint64_t{});
    case ElementType::kF32:
      return visit(float{});
    case ElementType::kF64:
      return visit(double{});
    default:
      return visit(uint32_t{});
  }
}

template <typename T>
Primitive LibraryPrimitive(Opcode opcode) {
  if (opcode == kFma) return Map<T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
  const auto primitive = []<typename Function>(Function function) {
    if constexpr (std::is_invocable_v<Function, T>) {
      return Map<T>(function);
    } else {
      return Map<T, T>(function);
    }
  };
  return WithMathFunction<Primitive>(opcode, primitive).value_or(nullptr);
}

Primitive DoublePrimitive(Opcode opcode) {
  using T = double;
  switch (opcode) {
    case kNegate:
      return Map<T>([](T x) { return -x; });
    case kAdd:
      return Map<T, T>([](T a, T b) { return a + b; });
    case kSubtract:
      return Map<T, T>([](T a, T b) { return a - b; });
    case kMultiply:
      return Map<T, T>([](T a, T b) { return a * b; });
    case kDivide:
      return Map<T, T>([](T a, T b) { return a / b; });
    case kMaximum:
      return Map<T, T>(
          [](T a, T b) { return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b; });
    case kMinimum:
      return Map<T, T>(
          [](T a, T b) { return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b; });
    default:
      return LibraryPrimitive<T>(opcode);
  }
}

// Ops on 64 bits that do not depend on what the bits mean.
Primitive WordPrimitive(Opcode opcode) {
  using U = uint64_t;
  switch (opcode) {
    case kCopy:
      return Map<U>([](U x) { return x; });
    case kNot:
      return Map<U>([](U x) { return ~x; });
    case kNegate:
      return Map<U>([](U x) { return -x; });
    case kAdd:
      return Map<U, U>([](U a, U b) { return a + b; });
    case kSubtract:
      return Map<U, U>([](U a, U b) { return a - b; });
    case kMultiply:
      return Map<U, U>([](U a, U b) { return a * b; });
    case kAnd:
      return Map<U, U>([](U a, U b) { return a & b; });
    case kOr:
      return Map<U, U>([](U a, U b) { return a | b; });
    case kXor:
      return Map<U, U>([](U a, U b) { return a ^ b; });
    case kShiftLeft:
      return Map<U, U>([](U a, U b) { return b < 64 ? a << b : 0; });
    case kShiftRightLogical:
      return Map<U, U>([](U a, U b) { return b < 64 ? a >> b : 0; });
    case kShiftRightArithmetic:
      return Map<int64_t, U>([](int64_t a, U b) { return a >> (b < 64 ? b : 63); });
    case kSelect:
      return Map<uint32_t, U, U>([](uint32_t p, U a, U b) { return p != 0 ? a : b; });
    default:
      return nullptr;
  }
}

template <typename T>
T IntegerPower(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) return base == 1;
  std::make_unsigned_t<T> result = 1;
  for (decltype(result) square = base; exponent != 0; exponent >>= 1, square *= square) {
    if ((exponent & 1) != 0) result *= square;
  }
  return result;
}

template <typename T>
Primitive IntegerPrimitive(Opcode opcode) {
  using U = std::make_unsigned_t<T>;
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  switch (opcode) {
    case kAbs:
      return Map<T>([](T x) -> U { return std::cmp_less(x, 0) ? -U(x) : U(x); });
    case kClz:
      return Map<U>([](U x) -> U { return std::countl_zero(x); });
    case kPopcnt:
      return Map<U>([](U x) -> U { return std::popcount(x); });
    case kMaximum:
      return Map<T, T>([](T a, T b) { return a > b ? a : b; });
    case kMinimum:
      return Map<T, T>([](T a, T b) { return a < b ? a : b; });
    case kPower:
      return Map<T, T>([](T a, T b) { return IntegerPower(a, b); });
    case kMulHi:
      return Map<T, T>([](T a, T b) -> T { return Wide(a) * b >> (8 * sizeof(T)); });
    case kDivide:
      return Map<T, T>([](T a, T b) -> U {
        return b == 0 ? ~U{0} : std::cmp_equal(b, -1) ? -U(a) : U(a / b);
      });
    case kRemainder:
      return Map<T, T>([](T a, T b) -> T {
        return b == 0 ? a : std::cmp_equal(b, -1) ? 0 : a % b;
      });
    default:
      return sizeof(T) == 8 ? WordPrimitive(opcode) : nullptr;
  }
}

template <typename To, typename From>
To Convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x)) return 0;
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(x);
}

template <ElementType kType>
Primitive NarrowPrimitive(NarrowOp::Mode mode) {
  if constexpr (IsNarrowFloat(kType)) {
    switch (mode) {
      case NarrowOp::Mode::kRound:
        return Map<float>(
            [](float x) { return DecodeNarrowFloat(kType, EncodeNarrowFloat(kType, x)); });
      case NarrowOp::Mode::kEncode:
        return Map<float>([](float x) -> uint32_t { return EncodeNarrowFloat(kType, x); });
      case NarrowOp::Mode::kDecode:
        return Map<uint32_t>([](uint32_t x) { return DecodeNarrowFloat(kType, x); });
    }
  }
  return nullptr;
}

}  // namespace

Primitive FindScalarPrimitive(Opcode opcode, ElementType type) {
  switch (type) {
    case ElementType::kS32:
      return IntegerPrimitive<int32_t>(opcode);
    case ElementType::kU32:
      return IntegerPrimitive<uint32_t>(opcode);
    case ElementType::kS64:
      return IntegerPrimitive<int64_t>(opcode);
    case ElementType::kU64:
      return IntegerPrimitive<uint64_t>(opcode);
    case ElementType::kF32:
      return LibraryPrimitive<float>(opcode);
    case ElementType::kF64:
      return opcode == kSelect || opcode == kCopy ? WordPrimitive(opcode) : DoublePrimitive(opcode);
    default:
      return nullptr;
  }
}

Primitive FindScalarCompare(Comparison direction, ElementType type) {
  return ForLane(type, [direction]<typename T>(T) -> Primitive {
    if constexpr (sizeof(T) == 8) {
      switch (direction) {
        case Comparison::kEq:
          return Map<T, T>([](T a, T b) -> uint32_t { return a == b; });
        case Comparison::kNe:
          return Map<T, T>([](T a, T b) -> uint32_t { return a != b; });
        case Comparison::kLt:
          return Map<T, T>([](T a, T b) -> uint32_t { return a < b; });
        case Comparison::kLe:
          return Map<T, T>([](T a, T b) -> uint32_t { return a <= b; });
        case Comparison::kGt:
          return Map<T, T>([](T a, T b) -> uint32_t { return a > b; });
        case Comparison::kGe:
          return Map<T, T>([](T a, T b) -> uint32_t { return a >= b; });
      }
    }
    return nullptr;
  });
}

Primitive FindScalarConvert(ElementType from, ElementType to) {
  return ForLane(from, [to]<typename From>(From) {
    if (to == ElementType::kPred) return Map<From>([](From x) -> uint32_t { return x != 0; });
    return ForLane(
        to, []<typename To>(To) { return Map<From>([](From x) { return Convert<To>(x); }); });
  });
}

Primitive FindScalarNarrow(NarrowOp::Mode mode, ElementType narrow) {
  constexpr auto by_type = []<size_t... kRow>(std::index_sequence<kRow...>) {
    return std::array{NarrowPrimitive<kTypes[kRow].type>...};
  }(std::make_index_sequence<kTypes.size()>());
  return by_type[static_cast<int>(narrow)](mode);
}

}  // namespace meshloom::cpu
