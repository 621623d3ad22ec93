#pragma once

#include "target/pass.h"

namespace meshloom {

// Accumulates partial sums in a loop, and reduces them once after it.
//
//   Before:  sum = while(sum = init) { sum = add(sum, all-reduce(x)) }
//   After:   part = while(part = 0) { part = add(part, x) }
//            sum = add(init, all-reduce(part))
//
// The reduction may be widened, scaled, skipped, subtracted or stacked by an inner loop on its way
// into the sum. It then runs in the sum's type.
//
// A reduce-scatter's accumulator grows by this, so those are held to LoopMemoryBudget.
absl::StatusOr<bool> SinkReductions(Module& module, PassContext& context);

}  // namespace meshloom
