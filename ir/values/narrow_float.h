#pragma once

// Conversions for f16, bf16 and the 8-bit floats.

#include <cstdint>

#include "ir/values/element_type.h"

namespace meshloom {

struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;  // Without the implicit leading one.

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

constexpr FloatFormat FormatOf(ElementType type) {
  switch (type) {
    case ElementType::kF8E4M3FN:
      return {4, 3};
    case ElementType::kF8E5M2:
      return {5, 2};
    case ElementType::kF16:
      return {5, 10};
    case ElementType::kBF16:
      return {8, 7};
    case ElementType::kF32:
      return {8, 23};
    default:
      return {11, 52};
  }
}

// Exact.
float DecodeNarrowFloat(ElementType type, uint16_t bits);

// Rounds to nearest, ties to even. Overflow gives infinity, or NaN in a type that has none.
uint16_t EncodeNarrowFloat(ElementType type, double value);

}  // namespace meshloom
