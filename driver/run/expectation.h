#pragma once

// Deciding whether results differ from the expected ones by more than rounding explains.

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include "ir/evaluator/jitter.h"
#include "ir/values/compare.h"
#include "ir/values/literal.h"
#include "ir/values/word.h"

namespace meshloom {

// As the user gives them. An absolute one takes the place of the allowance for rounding.
struct Tolerances {
  std::optional<double> relative;
  std::optional<double> absolute;
};

struct Verdict {
  bool passed() const { return mismatches.empty() && !proved_nothing; }

  int64_t compared = 0;
  std::vector<std::string>
      mismatches;  // Each names a result, an index, both values and the allowance.
  std::vector<std::string> unproven;  // Results that were mostly NaN on both sides.
  bool proved_nothing = false;        // Nine tenths of all the floats were.
  std::string blame;                  // Of a failed check: where the results first differ.
};

// An element's allowance is 1.5 times the farthest that it moves when the reference is evaluated
// with jitter. More samples only widen that, so they are taken one by one until the results fit.
class Expectation {
 public:
  using Reference =
      std::function<absl::StatusOr<std::vector<Literal>>(const std::optional<Jitter>&)>;

  // Results that have no expected value are skipped. `jitter` needs no seed.
  Expectation(std::vector<std::optional<Literal>> expected, Tolerances tolerances,
              Reference reference, Jitter jitter);
  // Expects what the reference gives without jitter.
  static absl::StatusOr<Expectation> Of(Reference reference, Tolerances tolerances, Jitter jitter);

  absl::StatusOr<Verdict> Judge(absl::Span<const Literal> actual);

 private:
  Verdict Compare(absl::Span<const Literal> actual) const;
  std::vector<double> AllowancesFor(size_t result, const Literal& actual) const;
  Tolerance ToleranceOf(ElementType type, absl::Span<const double> allowances) const;
  absl::Status TakeSample();

  std::vector<std::optional<Literal>> expected_;
  Tolerances tolerances_;
  Reference reference_;
  Jitter jitter_;                                // Its seed counts the samples.
  std::optional<std::vector<Literal>> centre_;   // The reference's results without jitter.
  std::vector<std::vector<double>> allowances_;  // By result and element.
  // By result: the elements that rounding can tip to another integer, or to or from NaN or
  // infinity, and the values that they have had. No interval describes those.
  std::vector<std::map<int64_t, std::set<Word>>> outcomes_;
};

}  // namespace meshloom
