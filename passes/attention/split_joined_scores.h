#pragma once

#include "target/pass.h"

namespace meshloom {

// Takes a softmax over concatenated scores part by part, so that each part is attention of its own.
// Sinks are written so, and so are keys that are partly in a cache.
//
//   Before:  s = concatenate(dot(q, k), sink)      After:  s = dot(q, k)
//            m = reduce-max(s)                             m = maximum(reduce-max(s), sink)
//            e = exponential(s - m)                        e = exponential(s - m)
//            p = e / reduce-sum(e)                         p = e / (reduce-sum(e) + exp(sink - m))
//            o = dot(slice(p), v)                          o = dot(p, v)
//
// The gradient is split likewise. Nothing is, if anything needs a joined array whole.
absl::StatusOr<bool> SplitJoinedScores(Module& module, PassContext& context);

}  // namespace meshloom
