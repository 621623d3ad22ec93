#include "ir/values/pairs.h"

#include <algorithm>

#include "ir/values/strided_copy.h"

namespace meshloom {

bool HasComplex(const Shape& shape) {
  return IsComplex(shape.type()) || std::ranges::any_of(shape.elements(), HasComplex);
}

Shape PairedShape(const Shape& shape) {
  return MapArrays(shape, [](const Shape& array) {
    return IsComplex(array.type()) ? Shape(PartType(array.type()), Concat(array.dims(), {2}))
                                   : array;
  });
}

Shape UnpairedShape(const Shape& pairs) {
  return {ComplexOf(pairs.type()), Dims(pairs.dims().begin(), pairs.dims().end() - 1)};
}

Literal PartOf(const Literal& array, int part) {
  Literal parts(array.shape().WithType(PartType(array.shape().type())));
  StridedCopy(parts.shape().type(), {parts.shape().element_count()}, {2}, {1})
      .Run(array.data(), part, parts.mutable_data(), 0);
  return parts;
}

Literal ToComplex(const Literal& reals) {
  const Shape& shape = reals.shape();
  Literal array(shape.WithType(ComplexOf(shape.type())));
  StridedCopy(shape.type(), {shape.element_count()}, {1}, {2})
      .Run(reals.data(), 0, array.mutable_data(), 0);
  return array;
}

}  // namespace meshloom
