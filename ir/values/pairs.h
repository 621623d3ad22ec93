#pragma once

// A complex number is stored as its real part and then its imaginary part. So the bytes of a
// complex array are also those of a real one, with one more dimension.

#include "ir/values/literal.h"

namespace meshloom {

// Whether an array, or any array of a tuple, is complex.
bool HasComplex(const Shape& shape);

// `shape` with its complex arrays as real ones: c64[3] is f32[3,2].
Shape PairedShape(const Shape& shape);
inline Literal AsPairs(const Literal& array) { return array.WithShape(PairedShape(array.shape())); }

// The inverse, for an array of f32 or f64 whose last dimension is 2.
Shape UnpairedShape(const Shape& pairs);

// Part 0 is the real one.
Literal PartOf(const Literal& array, int part);

// These real numbers, of f32 or f64, with no imaginary part.
Literal ToComplex(const Literal& reals);

}  // namespace meshloom
