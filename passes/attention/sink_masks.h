#pragma once

#include "target/pass.h"

namespace meshloom {

// Makes masks and biases beside the softmax that reads them, where attention can do without storing
// them. JAX hoists them out of a `scan`, and hands them through the barrier of `jax.checkpoint` and
// into branches. Those that are cheap to make from smaller arrays travel as these arrays instead.
//
//   Before:  m = compare(broadcast(ids), broadcast(ids))   After:  w = while(tuple(x, ids))
//            w = while(tuple(x, m))                                body:
//            body:                                                   m =
//            compare(broadcast(state#1),
//              s = select(state#1, dot(q, k), low) broadcast(state#1)) e = exponential(s - max) s =
//              select(m, dot(q, k), low)
absl::StatusOr<bool> SinkMasks(Module& module, PassContext& context);

}  // namespace meshloom
