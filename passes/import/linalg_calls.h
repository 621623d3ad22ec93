#pragma once

#include "ir/graph.h"

namespace meshloom {

// What a call that JAX makes to LAPACK, cuSOLVER or XLA's own factorizations gives, from our ops.
absl::StatusOr<Instruction*> ExpandLinalgCall(const Instruction& call);

}  // namespace meshloom
