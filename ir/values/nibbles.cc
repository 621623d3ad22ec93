#include "ir/values/nibbles.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/values/word.h"

namespace meshloom {
namespace {

Shape ReplaceNibbleArrays(const Shape& shape, absl::FunctionRef<Shape(const Shape&)> replace) {
  if (!HasNibbles(shape)) return shape;
  return MapArrays(shape,
                   [&](const Shape& array) { return HasNibbles(array) ? replace(array) : array; });
}

}  // namespace

bool HasNibbles(const Shape& shape) {
  return IsNibble(shape.type()) || std::ranges::any_of(shape.elements(), HasNibbles);
}

Shape PackedShape(const Shape& shape) {
  return ReplaceNibbleArrays(shape, [](const Shape& array) {
    if (!HasWholeByteRows(array)) return Shape(ElementType::kU8, {array.byte_size()});
    return array.WithType(ElementType::kU8).WithDim(array.rank() - 1, array.dims().back() / 2);
  });
}

Shape WidenedShape(const Shape& shape, ElementType type) {
  return ReplaceNibbleArrays(shape, [type](const Shape& array) { return array.WithType(type); });
}

Literal ConvertArray(const Literal& array, ElementType type) {
  Literal result(array.shape().WithType(type));
  for (int64_t i = 0, n = array.shape().element_count(); i < n; ++i) {
    const Word word = WordFromBits(array.shape().type(), array.GetBits(i));
    result.SetBits(i, BitsFromWord(type, word));
  }
  return result;
}

}  // namespace meshloom
