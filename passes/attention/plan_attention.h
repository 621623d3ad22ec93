#pragma once

#include "target/pass.h"

namespace meshloom {

// Fits each attention op to the target's kernel: its blocks, and a map of those that are empty or
// full. Where a kernel cannot also sum over rows, those sums get a second op, with the rows and
// columns traded, so that none needs atomics.
//
//   Before:  dq, dk, dv = attention(...), down={1,2}
//   After:   dq = attention(..., states), block={128,64,1}
//            dk, dv = attention(..., states'), block={64,64,1}
//
// Where storing the scores is cheap and clearly quicker, or the kernel cannot take them, their ops
// are left without blocks, and so are decomposed.
absl::StatusOr<bool> PlanAttention(Module& module, PassContext& context);

}  // namespace meshloom
