#pragma once

#include "ir/dead_code.h"
#include "target/pass.h"

namespace meshloom {

// Removes instructions that nothing reads, and computations that nothing calls.
//
//   Before:  a = exponential(x)        After:  ROOT b = negate(x)
//            ROOT b = negate(x)
//
// Parameters and instructions with side effects stay.
absl::StatusOr<bool> RemoveDeadCode(Module& module, PassContext& context);

}  // namespace meshloom
