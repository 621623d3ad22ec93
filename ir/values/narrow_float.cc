#include "ir/values/narrow_float.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace meshloom {
namespace {

constexpr FloatFormat kSingle = FormatOf(ElementType::kF32);
constexpr FloatFormat kDouble = FormatOf(ElementType::kF64);

constexpr uint64_t LowBits(int count) { return (uint64_t{1} << count) - 1; }

constexpr uint32_t SignBit(FloatFormat format) {
  return 1U << (format.exponent_bits + format.mantissa_bits);
}

// The code after that of the largest number: infinity, or else the only NaN.
constexpr uint32_t FirstSpecial(ElementType type) {
  const FloatFormat format = FormatOf(type);
  if (format.has_infinity()) return LowBits(format.exponent_bits) << format.mantissa_bits;
  return SignBit(format) - (format.specials == FloatFormat::kMinusZeroIsNan ? 0 : 1);
}

float DecodePowerOfTwo(ElementType type, uint16_t bits) {
  return bits == FirstSpecial(type) ? NAN : std::ldexp(1.0F, bits - FormatOf(type).bias());
}

// Ties go up, and what is too small becomes the smallest.
uint16_t EncodePowerOfTwo(ElementType type, double value) {
  if (!std::isfinite(value) || value <= 0) return FirstSpecial(type);
  int exponent = 0;
  const int nearest = std::frexp(value, &exponent) < 0.75 ? exponent - 1 : exponent;
  return std::clamp<int>(nearest + FormatOf(type).bias(), 0, FirstSpecial(type));
}

float DecodeMagnitude(ElementType type, uint32_t magnitude) {
  const FloatFormat format = FormatOf(type);
  const uint32_t widened = magnitude << (kSingle.mantissa_bits - format.mantissa_bits);
  if (magnitude >= FirstSpecial(type)) {
    const float infinity = std::numeric_limits<float>::infinity();
    return std::bit_cast<float>(widened | std::bit_cast<uint32_t>(infinity));
  }
  if (magnitude >> format.mantissa_bits == 0) {
    return std::ldexp(static_cast<float>(magnitude), 1 - format.bias() - format.mantissa_bits);
  }
  return std::bit_cast<float>(widened +
                              ((kSingle.bias() - format.bias()) << kSingle.mantissa_bits));
}

uint32_t EncodeMagnitude(ElementType type, double value) {
  const FloatFormat format = FormatOf(type);
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t fraction = bits & LowBits(kDouble.mantissa_bits);
  const int dropped = kDouble.mantissa_bits - format.mantissa_bits;
  if (std::isnan(value)) {
    if (!format.has_infinity()) return FirstSpecial(type);
    const uint32_t payload = fraction >> dropped;
    return FirstSpecial(type) | (payload != 0 ? payload : 1U << (format.mantissa_bits - 1));
  }

  const int exponent =
      static_cast<int>(bits >> kDouble.mantissa_bits & LowBits(kDouble.exponent_bits)) -
      kDouble.bias();
  const int above_subnormal = exponent - (1 - format.bias());
  const int shift = dropped + std::max(0, -above_subnormal);
  if (shift > kDouble.mantissa_bits + 1) return 0;

  const uint64_t significand = fraction | uint64_t{1} << kDouble.mantissa_bits;
  const uint64_t rounded = (significand + LowBits(shift - 1) + (significand >> shift & 1)) >> shift;
  // The leading one, and any carry out of the rounding, add into the exponent field.
  const uint64_t magnitude = rounded + (std::max(0, above_subnormal) << format.mantissa_bits);
  return std::min<uint64_t>(magnitude, FirstSpecial(type));
}

}  // namespace

float DecodeNarrowFloat(ElementType type, uint16_t bits) {
  const FloatFormat format = FormatOf(type);
  if (!format.has_zero()) return DecodePowerOfTwo(type, bits);
  if (!format.has_minus_zero() && bits == SignBit(format)) return -NAN;
  const float magnitude = DecodeMagnitude(type, bits & (SignBit(format) - 1));
  return (bits & SignBit(format)) != 0 ? -magnitude : magnitude;
}

uint16_t EncodeNarrowFloat(ElementType type, double value) {
  const FloatFormat format = FormatOf(type);
  if (!format.has_zero()) return EncodePowerOfTwo(type, value);
  const uint32_t magnitude = EncodeMagnitude(type, value);
  const bool is_negative = std::signbit(value) && (magnitude != 0 || format.has_minus_zero());
  return (is_negative ? SignBit(format) : 0) | magnitude;
}

}  // namespace meshloom
