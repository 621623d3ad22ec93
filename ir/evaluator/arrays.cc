#include "ir/evaluator/arrays.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ir/values/strided_copy.h"

namespace meshloom::evaluator {

Words ToWords(const Literal& array) {
  Words words(array.shape().element_count());
  for (int64_t i = 0; i < words.size(); ++i) words[i] = WordAt(array, i);
  return words;
}

Literal FromWords(const Shape& shape, const Words& words) {
  Literal array(shape);
  for (int64_t i = 0; i < words.size(); ++i) SetWord(array, i, words[i]);
  return array;
}

int64_t IndexAt(const Literal& array, int64_t i) {
  constexpr int64_t kFar = int64_t{1} << 48;
  const Word word = WordAt(array, i);
  if (IsSigned(array.shape().type())) return std::clamp<int64_t>(word, -kFar, kFar);
  return std::min<Word>(word, kFar);
}

Dims Offsets(DimSpan sizes, DimSpan strides) {
  if (Contains(sizes, 0)) return {};
  Dims offsets = {0};
  for (size_t d = 0; d < sizes.size(); ++d) {
    Dims finer;
    finer.reserve(offsets.size() * sizes[d]);
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < sizes[d]; ++i) finer.push_back(offset + i * strides[d]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

Dims OffsetsAlong(const Shape& shape, DimSpan dims) {
  return Offsets(Pick(shape.dims(), dims), Pick(RowMajorStrides(shape.dims()), dims));
}

Literal Writable(const Literal& array) {
  if (!array.shares_bytes()) return array;
  Literal copy(array.shape());
  std::copy_n(array.data(), array.byte_size(), copy.mutable_data());
  return copy;
}

Literal Poisoned(const Shape& shape) {
  Literal array(shape);
  const int byte = shape.type() == ElementType::kPred ? 1 : kPoisonByte;
  std::memset(array.mutable_data(), byte, array.byte_size());
  return array;
}

Literal Strided(const Literal& array, Dims sizes, DimSpan strides, int64_t offset) {
  const StridedCopy copy(array.shape().type(), sizes, strides, RowMajorStrides(sizes));
  Literal result(array.shape().WithDims(std::move(sizes)));
  copy.Run(array.data(), offset, result.mutable_data(), 0);
  return result;
}

Literal Broadcasted(const Literal& array, Dims sizes, DimSpan dimensions) {
  const Dims own = RowMajorStrides(array.shape().dims());
  Dims strides(sizes.size(), 0);
  for (size_t i = 0; i < dimensions.size(); ++i) {
    if (array.shape().dim(i) != 1) strides[dimensions[i]] = own[i];
  }
  return Strided(array, std::move(sizes), strides);
}

Literal Transposed(const Literal& array, DimSpan permutation) {
  if (IsIdentityPermutation(permutation)) return array;
  const Dims& sizes = array.shape().dims();
  return Strided(array, Pick(sizes, permutation), Pick(RowMajorStrides(sizes), permutation));
}

Literal Sliced(const Literal& array, DimSpan starts, Dims sizes) {
  const Dims strides = RowMajorStrides(array.shape().dims());
  return Strided(array, std::move(sizes), strides, FlatOffset(starts, strides));
}

Literal Concatenated(ArraySpan parts, int64_t dim) {
  int64_t length = 0;
  for (const Literal& part : parts) length += part.shape().dim(dim);
  Literal result(parts[0].shape().WithDim(dim, length));
  const Dims origin(result.shape().rank(), 0);
  Dims starts = origin;
  for (const Literal& part : parts) {
    CopyBox(part, origin, result, starts, part.shape().dims());
    starts[dim] += part.shape().dim(dim);
  }
  return result;
}

}  // namespace meshloom::evaluator
