#pragma once

// What the evaluator's ops share: arrays as words, and ways to walk and rearrange them.

#include <cstdint>
#include <vector>

#include "ir/ops/attributes.h"
#include "ir/values/word.h"

namespace meshloom::evaluator {

using Arrays = std::vector<Literal>;
using ArraySpan = absl::Span<const Literal>;
using Words = std::vector<Word>;

// As a float it is NaN, and as an integer -1 or the largest value.
inline constexpr uint8_t kPoisonByte = 0xFF;

inline Word WordAt(const Literal& array, int64_t i) {
  return WordFromBits(array.shape().type(), array.GetBits(i));
}
inline void SetWord(Literal& array, int64_t i, Word word) {
  array.SetBits(i, BitsFromWord(array.shape().type(), word));
}
Words ToWords(const Literal& array);
Literal FromWords(const Shape& shape, const Words& words);

// An element used as an index. Those too large for any array are cut short, so sums cannot wrap.
int64_t IndexAt(const Literal& array, int64_t i);

// The flat offset of every index below `sizes`, in row-major order.
Dims Offsets(DimSpan sizes, DimSpan strides);
// The same for the dimensions `dims` of an array, with the others at zero.
Dims OffsetsAlong(const Shape& shape, DimSpan dims);

// `array` itself if nothing else holds its bytes, and otherwise a copy.
Literal Writable(const Literal& array);

Literal Poisoned(const Shape& shape);
// A new array of `sizes` whose element i is at offset + i . strides in `array`.
Literal Strided(const Literal& array, Dims sizes, DimSpan strides, int64_t offset = 0);
Literal Broadcasted(const Literal& array, Dims sizes, DimSpan dimensions);
Literal Transposed(const Literal& array, DimSpan permutation);
Literal Sliced(const Literal& array, DimSpan starts, Dims sizes);
Literal Concatenated(ArraySpan parts, int64_t dim);

}  // namespace meshloom::evaluator
