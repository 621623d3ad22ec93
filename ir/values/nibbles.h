#pragma once

// Arrays of 4-bit integers lie two to a byte: flat and row-major, with the low nibble first. The
// nibble that an odd count leaves over means nothing.

#include <cstddef>
#include <cstdint>

#include "ir/values/literal.h"

namespace meshloom {

inline constexpr int kNibbleBits = 4;
inline constexpr uint8_t kNibbleMask = 0xF;

inline uint8_t LoadNibble(const std::byte* data, int64_t index) {
  return std::to_integer<uint8_t>(data[index / 2] >> index % 2 * kNibbleBits) & kNibbleMask;
}

inline void StoreNibble(std::byte* data, int64_t index, uint8_t bits) {
  const int64_t shift = index % 2 * kNibbleBits;
  const std::byte mask = std::byte{kNibbleMask} << shift;
  data[index / 2] = (data[index / 2] & ~mask) | (std::byte{bits} << shift & mask);
}

// Whether an array, or any array of a tuple, has a 4-bit type.
bool HasNibbles(const Shape& shape);

// Whether every row of a 4-bit array starts a byte.
inline bool HasWholeByteRows(const Shape& shape) {
  return shape.rank() > 0 && shape.dims().back() % 2 == 0;
}

// `shape` with its 4-bit arrays as their bytes: s4[3,8] is u8[3,4], and s4[3,5] is u8[8].
Shape PackedShape(const Shape& shape);

// `shape` with its 4-bit arrays as arrays of `type`.
Shape WidenedShape(const Shape& shape, ElementType type);

// The `convert` op from one integer type to another, or from one float type to another.
Literal ConvertArray(const Literal& array, ElementType type);

}  // namespace meshloom
