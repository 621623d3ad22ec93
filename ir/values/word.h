#pragma once

// One element of any type, widened to 64 bits, so that host code needs no template over types.

#include <bit>
#include <cstdint>

#include "ir/values/element_type.h"

namespace meshloom {

// A float as the bits of a double; an integer extended by its signedness; a pred as 0 or 1.
using Word = uint64_t;

constexpr double AsDouble(Word word) { return std::bit_cast<double>(word); }
constexpr Word AsWord(double value) { return std::bit_cast<Word>(value); }

// From and to the stored form. Storing rounds a float and wraps an integer; a value that was
// loaded comes back with the same bits, even if it is a NaN.
Word WordFromBits(ElementType type, uint64_t bits);
uint64_t BitsFromWord(ElementType type, Word word);

// The value that `word` has once it is stored as `type`.
inline Word Narrow(ElementType type, Word word) {
  return WordFromBits(type, BitsFromWord(type, word));
}

// The `convert` op.
Word ConvertWord(ElementType from, ElementType to, Word word);

}  // namespace meshloom
