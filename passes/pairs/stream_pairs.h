#pragma once

#include "target/pass.h"

namespace meshloom {

// A kernel reduces in one way, so the result of an inner reduction would be stored for the outer
// one: an array of all pairs. If the inner one is short, this writes it out term by term, and each
// outer reduction gets elementwise ops of its own, from small arrays, which fuse into it.
//
//   Before:  d = f32[n,m,2] subtract(broadcast(x), broadcast(y))
//            r = f32[n] reduce(exponential(reduce(multiply(d, d)), dimensions={2})), dimensions={1}
//   After:   d0 = subtract(broadcast(x[:, 0]), broadcast(y[:, 0])), and likewise d1
//            r = reduce(exponential(add(multiply(d0, d0), multiply(d1, d1)))), dimensions={1}
//
// An outer reduction that keeps a short dimension becomes one for each of its elements.
absl::StatusOr<bool> StreamPairs(Module& module, PassContext& context);

}  // namespace meshloom
