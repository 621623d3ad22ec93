#pragma once

#include <vector>

#include "ir/evaluator/values.h"

namespace meshloom::evaluator {

// Runs the entry computation on all of the module's devices, in step.
absl::StatusOr<PerDevice> Interpret(const Module& module, std::vector<PerDevice> arguments,
                                    const std::optional<Jitter>& jitter);

}  // namespace meshloom::evaluator
