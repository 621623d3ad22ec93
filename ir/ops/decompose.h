#pragma once

#include "ir/ops/op_table.h"

namespace meshloom {

// Replaces each `op` with its decomposition, but for those that a kernel runs as they are.
absl::StatusOr<bool> Decompose(Module& module, const OpInfo& op);

// A copy without any op that has a decomposition, or null if `module` has none.
absl::StatusOr<std::unique_ptr<Module>> FullyDecomposed(const Module& module);

}  // namespace meshloom
