#pragma once

#include <optional>
#include <vector>

#include "ir/evaluator/jitter.h"
#include "ir/graph.h"

namespace meshloom {

// The reference evaluator: plain loops, one instruction at a time, all devices in step.
//
// Takes and returns whole arrays, as in SignatureOf(module), whether or not the module is
// partitioned. Padding and uninitialized arrays are poisoned, and it is an error if the copies of
// a replicated result disagree.
absl::StatusOr<std::vector<Literal>> Evaluate(const Module& module,
                                              absl::Span<const Literal> arguments,
                                              const std::optional<Jitter>& jitter = {});

}  // namespace meshloom
