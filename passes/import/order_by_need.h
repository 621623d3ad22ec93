#pragma once

#include "target/pass.h"

namespace meshloom {

// Puts each instruction where the result first needs it. Later passes break ties by position, and
// StableHLO has the order of tracing where HLO has this one, so both then compile alike.
//
//   Before:  a = negate(x)        After:  b = abs(x)
//            b = abs(x)                   a = negate(x)
//            y = add(b, a)                y = add(b, a)
absl::StatusOr<bool> OrderByNeed(Module& module, PassContext& context);

}  // namespace meshloom
