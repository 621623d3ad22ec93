#pragma once

#include "target/pass.h"

namespace meshloom {

// Finds scores that need never be stored: a dot makes them, elementwise ops edit them, and only
// dots and reductions along their rows or columns read them. Those readers become attention ops.
//
//   Before:  s = select(mask, dot(q, k), -inf)
//            e = exp(s - reduce-max(s))
//            y = dot(e / reduce-sum(e), v)
//   After:   m, l, o = attention(q, k, v, what the mask is made of)
//            y = o / l
//
// The gradient's dots make one more. Scores that must stay get a remark that says why.
absl::StatusOr<bool> FuseAttention(Module& module, PassContext& context);

}  // namespace meshloom
