#pragma once

#include "ir/graph.h"

namespace meshloom {

// The value of a `__cudnn$fmha*` call, forward or backward, from plain ops that fuse as attention.
// An error says why there is none.
//
//   Before:  t = custom-call(q, k, v), custom_call_target="__cudnn$fmhaSoftmax", backend_config=...
//   After:   s = select(mask, dot(q, k) * scale, -inf)
//            e = exponential(s - reduce-max(s))
//            t = tuple(dot(e, v) / reduce-sum(e), reduce-max(s) + log(reduce-sum(e)), zeros)
//
// A query that is padding, or has no key, gives zeros and a log-sum-exp of -inf.
absl::StatusOr<Instruction*> ExpandCudnnAttention(const Instruction& call);

}  // namespace meshloom
