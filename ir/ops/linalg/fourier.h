#pragma once

#include <cstdint>

#include "ir/math/expr.h"

namespace meshloom::math {

// What Cooley and Tukey's method multiplies by, between the transforms along the two dimensions of
// a reshaped line: exp(-2 pi i j k / (rows * columns)) at [j, k], or its conjugate.
Literal Twiddles(ElementType part_type, int64_t rows, int64_t columns, bool inverse);

// The largest divisor of `n` that is at most `limit`.
int64_t LargestDivisor(int64_t n, int64_t limit);

}  // namespace meshloom::math
