#include "ir/values/dims.h"

#include <algorithm>

namespace meshloom {

int64_t Product(DimSpan values) {
  int64_t product = 1;
  for (int64_t value : values) product *= value;
  return product;
}

bool Contains(DimSpan values, int64_t value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

Dims Sequence(int64_t begin, int64_t end) {
  Dims result;
  for (int64_t i = begin; i < end; ++i) result.push_back(i);
  return result;
}

Dims Complement(int64_t rank, DimSpan dims) {
  Dims result;
  for (int64_t i = 0; i < rank; ++i) {
    if (!Contains(dims, i)) result.push_back(i);
  }
  return result;
}

Dims Pick(DimSpan values, DimSpan positions) {
  Dims result;
  result.reserve(positions.size());
  for (int64_t position : positions) result.push_back(values[position]);
  return result;
}

Dims Concat(DimSpan a, DimSpan b, DimSpan c) {
  Dims result(a.begin(), a.end());
  result.insert(result.end(), b.begin(), b.end());
  result.insert(result.end(), c.begin(), c.end());
  return result;
}

Dims InversePermutation(DimSpan permutation) {
  Dims inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = i;
  return inverse;
}

bool IsIdentityPermutation(DimSpan permutation) {
  return std::is_sorted(permutation.begin(), permutation.end());
}

Dims RowMajorStrides(DimSpan sizes) {
  Dims strides(sizes.size(), 1);
  for (size_t i = sizes.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * sizes[i - 1];
  return strides;
}

bool NextIndex(Dims& index, DimSpan sizes) {
  for (size_t i = sizes.size(); i > 0; --i) {
    if (++index[i - 1] < sizes[i - 1]) return true;
    index[i - 1] = 0;
  }
  return false;
}

}  // namespace meshloom
