#include "driver/run/expectation.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/status.h"
#include "ir/values/narrow_float.h"
#include "ir/values/pairs.h"

namespace meshloom {
namespace {

// The farthest of this many samples is rarely under one standard deviation.
constexpr uint64_t kMostSamples = 32;
constexpr double kMargin = 1.5;

Word Canonical(double value) { return AsWord(std::isnan(value) ? NAN : value); }

// An index has one of a few outcomes. A count has many, and may also lie between them.
bool IsAmong(double value, const std::set<Word>& outcomes) {
  const double slack = static_cast<double>(outcomes.size()) - 2;
  return outcomes.contains(Canonical(value)) || std::ranges::any_of(outcomes, [&](Word outcome) {
           return std::abs(value - AsDouble(outcome)) <= slack;
         });
}

}  // namespace

Expectation::Expectation(std::vector<std::optional<Literal>> expected, Tolerances tolerances,
                         Reference reference, Jitter jitter)
    : expected_(std::move(expected)),
      tolerances_(tolerances),
      reference_(std::move(reference)),
      jitter_(jitter),
      allowances_(expected_.size()),
      outcomes_(expected_.size()) {}

absl::StatusOr<Expectation> Expectation::Of(Reference reference, Tolerances tolerances,
                                            Jitter jitter) {
  MESHLOOM_ASSIGN(std::vector<Literal> results, reference(jitter));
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
    MESHLOOM_ASSIGN(centre_, reference_(jitter_));
  }
  ++jitter_.seed;
  MESHLOOM_ASSIGN(const std::vector<Literal> sample, reference_(jitter_));
  for (size_t r = 0; r < sample.size(); ++r) {
    const Literal moved = AsPairs(sample[r]);
    const Literal unmoved = AsPairs((*centre_)[r]);
    std::vector<double>& allowances = allowances_[r];
    allowances.resize(moved.shape().element_count());
    for (size_t i = 0; i < allowances.size(); ++i) {
      const double now = moved.GetDouble(i);
      const double centre = unmoved.GetDouble(i);
      if (IsFloat(moved.shape().type()) && std::isfinite(now - centre)) {
        allowances[i] = std::max(allowances[i], kMargin * std::abs(now - centre));
      } else if (Canonical(now) != Canonical(centre)) {
        outcomes_[r][i].insert({Canonical(now), Canonical(centre)});
      }
    }
  }
  return absl::OkStatus();
}

std::vector<double> Expectation::AllowancesFor(size_t result, const Literal& actual) const {
  std::vector<double> allowances = allowances_[result];
  const Literal expected = AsPairs(*expected_[result]);
  for (const auto& [i, outcomes] : outcomes_[result]) {
    const double a = actual.GetDouble(i);
    const double b = expected.GetDouble(i);
    const auto explained = [&outcomes = outcomes](double x) { return IsAmong(x, outcomes); };
    const bool tipped = IsFloat(actual.shape().type()) ? std::isfinite(a) != std::isfinite(b) &&
                                                             explained(std::isfinite(a) ? b : a)
                                                       : explained(a) && explained(b);
    if (tipped) allowances[i] = HUGE_VAL;
  }
  return allowances;
}

Tolerance Expectation::ToleranceOf(ElementType type, absl::Span<const double> allowances) const {
  Tolerance tolerance = {.by_element = allowances};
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
    const ArrayComparison comparison =
        CompareArrays(actual[i], *expected_[i],
                      ToleranceOf(PartType(shape.type()), AllowancesFor(i, AsPairs(actual[i]))));
    floats += IsInexact(shape.type()) ? comparison.elements : 0;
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
