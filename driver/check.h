#pragma once

// Holding results against stored ones, or against the reference evaluator's.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "driver/run.h"
#include "ir/compare.h"
#include "runtime/custom_call.h"

namespace meshloom {

class Tolerances {
 public:
  // A float result is held to its own type's tolerance, or to that of the coarsest float type of 16
  // bits or more that `module` computes in. Giving either number replaces that rule.
  Tolerances(const Module& module, const CompileOptions& options,
             std::optional<double> relative = {}, std::optional<double> absolute = {});

  Tolerance For(ElementType result) const;

 private:
  Tolerance coarsest_;
  std::optional<Tolerance> given_;
};

struct Verdict {
  int64_t compared = 0;
  std::vector<std::string> mismatches;  // Each names its result, an index and both values.
  std::vector<std::string> unproven;    // Results that were mostly NaN on both sides.
  std::string blame;                    // Of a failed check: where the results first differ.
};

// Results that have no expected value are skipped.
Verdict CompareResults(absl::Span<const Literal> actual,
                       absl::Span<const std::optional<Literal>> expected,
                       const Tolerances& tolerances);

struct CheckOptions {
  uint64_t seed = 0;
  LoadOptions load;
  CallHandlers custom_calls;
  Passes pipeline;  // The one that compiled the program, if Compile did not.
};

// Runs one step of `program` several times, with poisoned memory and with shuffled streams, and
// holds each against the evaluator's results for `reference`, the module as imported.
absl::StatusOr<Verdict> CheckProgram(const Program& program, BackendKind backend,
                                     const Module& reference, absl::Span<const Literal> arguments,
                                     const Tolerances& tolerances, const CheckOptions& options);

// The same without a backend: the evaluator runs the outcome of the passes.
absl::StatusOr<Verdict> CheckPasses(const CompileJob& job, const Module& reference,
                                    absl::Span<const Literal> arguments,
                                    const Tolerances& tolerances, const CheckOptions& options);

}  // namespace meshloom
