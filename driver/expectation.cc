#include "driver/expectation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/narrow_float.h"
#include "ir/status.h"

namespace meshloom {
namespace {

// The farthest of this many samples is rarely under one standard deviation.
constexpr uint64_t kMostSamples = 32;
constexpr double kMargin = 1.5;

}  // namespace

Expectation::Expectation(std::vector<std::optional<Literal>> expected, Tolerances tolerances,
                         Reference reference, Jitter jitter)
    : expected_(std::move(expected)),
      tolerances_(tolerances),
      reference_(std::move(reference)),
      jitter_(jitter),
      allowances_(expected_.size()) {}

absl::StatusOr<Expectation> Expectation::Of(Reference reference, Tolerances tolerances,
                                            Jitter jitter) {
  MESHLOOM_ASSIGN(std::vector<Literal> results, reference(std::nullopt));
  Expectation expectation({results.begin(), results.end()}, tolerances, std::move(reference),
                          jitter);
  expectation.centre_ = std::move(results);
  return expectation;
}

absl::StatusOr<Verdict> Expectation::Judge(absl::Span<const Literal> actual) {
  Verdict verdict = Compare(actual);
  while (!verdict.mismatches.empty() && !tolerances_.absolute && jitter_.seed < kMostSamples) {
    MESHLOOM_TRY(TakeSample());
    verdict = Compare(actual);
  }
  return verdict;
}

absl::Status Expectation::TakeSample() {
  if (!centre_) {
    MESHLOOM_ASSIGN(centre_, reference_(std::nullopt));
  }
  ++jitter_.seed;
  MESHLOOM_ASSIGN(const std::vector<Literal> sample, reference_(jitter_));
  for (size_t r = 0; r < sample.size(); ++r) {
    std::vector<double>& allowances = allowances_[r];
    allowances.resize(sample[r].shape().element_count());
    for (size_t i = 0; i < allowances.size(); ++i) {
      const double moved = std::abs(sample[r].GetDouble(i) - (*centre_)[r].GetDouble(i));
      // A sample that left a function's domain must not excuse every value.
      if (std::isfinite(moved)) allowances[i] = std::max(allowances[i], kMargin * moved);
    }
  }
  return absl::OkStatus();
}

Tolerance Expectation::ToleranceOf(size_t result) const {
  const ElementType type = expected_[result]->shape().type();
  Tolerance tolerance = {.by_element = allowances_[result]};
  if (!IsFloat(type)) return tolerance;
  tolerance.relative = tolerances_.relative.value_or(0);
  if (tolerances_.absolute) {
    tolerance.absolute = *tolerances_.absolute;
    return tolerance;
  }
  // Hardware may flush subnormals to zero.
  tolerance.absolute = std::ldexp(1, 1 - FormatOf(ComputeType(type)).bias());
  // Another compiler may be inexact where we are exact, as when it multiplies by a reciprocal.
  if (jitter_.any_compiler && !IsFloat8(type)) {
    tolerance.relative += std::ldexp(1, -FormatOf(type).mantissa_bits);
  }
  return tolerance;
}

Verdict Expectation::Compare(absl::Span<const Literal> actual) const {
  Verdict verdict;
  int64_t floats = 0;
  int64_t nans = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!expected_[i]) continue;
    ++verdict.compared;
    const Shape& shape = expected_[i]->shape();
    const ArrayComparison comparison = CompareArrays(actual[i], *expected_[i], ToleranceOf(i));
    floats += IsFloat(shape.type()) ? comparison.elements : 0;
    nans += comparison.both_nan;
    const std::string name = absl::StrCat("out", i, " ", shape.ToString());
    if (comparison.mismatch) {
      verdict.mismatches.push_back(absl::StrCat(name, ": ", *comparison.mismatch));
    } else if (2 * comparison.both_nan > comparison.elements) {
      verdict.unproven.push_back(absl::StrCat(name, ": ", comparison.both_nan, " of ",
                                              comparison.elements,
                                              " values are NaN on both sides"));
    }
  }
  verdict.proved_nothing = nans > 0 && 10 * nans >= 9 * floats;
  return verdict;
}

}  // namespace meshloom
