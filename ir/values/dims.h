#pragma once

#include <cstdint>
#include <vector>

#include <absl/types/span.h>

namespace meshloom {

// Sizes, strides, indices or dimension numbers.
using Dims = std::vector<int64_t>;
using DimSpan = absl::Span<const int64_t>;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

int64_t Product(DimSpan values);
bool Contains(DimSpan values, int64_t value);

// {begin, begin + 1, ..., end - 1}.
Dims Sequence(int64_t begin, int64_t end);

// The numbers in [0, rank) that `dims` leaves out, in increasing order.
Dims Complement(int64_t rank, DimSpan dims);

// result[i] = values[positions[i]].
Dims Pick(DimSpan values, DimSpan positions);

Dims Concat(DimSpan a, DimSpan b, DimSpan c = {});
Dims InversePermutation(DimSpan permutation);
bool IsIdentityPermutation(DimSpan permutation);
Dims RowMajorStrides(DimSpan sizes);

// Steps `index` through `sizes` in row-major order. Returns false when it wraps around to zero.
bool NextIndex(Dims& index, DimSpan sizes);

}  // namespace meshloom
