#pragma once

#include "target/pass.h"

namespace meshloom {

// Applies local rewrites until none fits. The rules are in passes/simplify/, by op family.
//
//   Before:  a = transpose(x), dimensions={1,2,0}
//            b = transpose(a), dimensions={1,0,2}
//            c = multiply(b, broadcast(constant(1)))
//   After:   c = transpose(x), dimensions={2,1,0}
//
// Results keep their values, infinities and NaN included, with two exceptions: x + 0 is x even for
// -0, and merged reductions and small whole powers round differently. Sharding annotations and
// opt-barrier are opaque.
absl::StatusOr<bool> Simplify(Module& module, PassContext& context);

// That, `cse` and `dce`: for a pass that has to see its own outcome tidy.
absl::Status SimplifyAndShare(Module& module, PassContext& context);

}  // namespace meshloom
