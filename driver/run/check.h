#pragma once

// Holding a program against the reference evaluator, and finding the pass at fault.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "driver/run/expectation.h"
#include "driver/run/run.h"
#include "runtime/custom_call.h"

namespace meshloom {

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
