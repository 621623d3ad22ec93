#pragma once

// Comparing computed arrays with expected ones.

#include <cstdint>
#include <optional>
#include <string>

#include "ir/values/literal.h"

namespace meshloom {

// Element i passes if |actual - expected| <= absolute + relative * |expected| + by_element[i].
// Equal values pass, NaN equals NaN, and an infinity equals only itself. Anything passes where
// by_element[i] is infinite. Each part of a complex number counts as an element.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  absl::Span<const double> by_element;  // May be empty.
};

struct ArrayComparison {
  // Such as "2 of 12 values differ; at [1,3] is 0.5, expected 0.25 +/- 1e-06". Absent if the
  // arrays agree.
  std::optional<std::string> mismatch;
  int64_t elements = 0;
  int64_t both_nan = 0;
};

ArrayComparison CompareArrays(const Literal& actual, const Literal& expected,
                              const Tolerance& tolerance);

}  // namespace meshloom
