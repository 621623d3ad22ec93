#pragma once

// Conversions for f16, bf16 and the 8-bit floats.

#include <cstdint>

#include "ir/values/element_type.h"

namespace meshloom {

// Exact.
float DecodeNarrowFloat(ElementType type, uint16_t bits);

// Rounds to nearest, ties to even. Overflow gives infinity, or NaN in a type that has none.
uint16_t EncodeNarrowFloat(ElementType type, double value);

}  // namespace meshloom
