#include "ir/values/compare.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "ir/values/pairs.h"

namespace meshloom {
namespace {

// Exact for 64-bit integers that are close, which doubles cannot tell apart.
double Distance(const Literal& a, const Literal& b, int64_t i) {
  const double distance = std::abs(a.GetDouble(i) - b.GetDouble(i));
  if (IsFloat(a.shape().type()) || distance > 0x1p32) return distance;
  const uint64_t difference = static_cast<uint64_t>(a.GetInteger(i)) - b.GetInteger(i);
  return static_cast<double>(std::min(difference, -difference));
}

std::string ElementText(const Literal& array, int64_t i) {
  const ElementType type = array.shape().type();
  if (IsSigned(type)) return absl::StrCat(array.GetInteger(i));
  if (!IsFloat(type)) return absl::StrCat(array.GetBits(i));
  return absl::StrFormat("%.*g", type == ElementType::kF64 ? 17 : 9, array.GetDouble(i));
}

Dims IndexAt(int64_t flat, DimSpan sizes) {
  Dims index = RowMajorStrides(sizes);
  for (size_t i = 0; i < sizes.size(); ++i) index[i] = flat / index[i] % sizes[i];
  return index;
}

}  // namespace

ArrayComparison CompareArrays(const Literal& actual, const Literal& expected,
                              const Tolerance& tolerance) {
  const Shape& shape = expected.shape();
  if (actual.shape() != shape) {
    return {.mismatch =
                absl::StrCat("is ", actual.shape().ToString(), ", expected ", shape.ToString())};
  }
  if (IsComplex(shape.type())) return CompareArrays(AsPairs(actual), AsPairs(expected), tolerance);
  ArrayComparison result = {.elements = shape.element_count()};
  const auto allowance = [&](int64_t i) {
    if (!std::isfinite(expected.GetDouble(i))) return 0.0;
    return tolerance.absolute + tolerance.relative * std::abs(expected.GetDouble(i)) +
           (tolerance.by_element.empty() ? 0 : tolerance.by_element[i]);
  };
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < result.elements; ++i) {
    const double wanted = expected.GetDouble(i);
    if (std::isnan(wanted) && std::isnan(actual.GetDouble(i))) {
      ++result.both_nan;
      continue;
    }
    if (actual.GetBits(i) == expected.GetBits(i)) continue;
    if (!tolerance.by_element.empty() && std::isinf(tolerance.by_element[i])) continue;
    if (std::isfinite(wanted) && Distance(actual, expected, i) <= allowance(i)) continue;
    if (wrong++ == 0) first = i;
  }
  if (wrong > 0) {
    result.mismatch =
        absl::StrCat(wrong, " of ", result.elements, " values differ; at [",
                     absl::StrJoin(IndexAt(first, shape.dims()), ","), "] is ",
                     ElementText(actual, first), ", expected ", ElementText(expected, first));
    absl::StrAppendFormat(&*result.mismatch, " +/- %.2g", allowance(first));
  }
  return result;
}

}  // namespace meshloom
