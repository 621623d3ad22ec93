#pragma once

#include "target/pass.h"

namespace meshloom {

// Where `unstack-scores` has left a scan's gradient to repeat the forward attention, stacks that
// op's results instead. The memory plan may undo this.
//
//   Before:  for i: o = attention(q, k, v)           After:  for i: os[i] = attention(q, k, v)
//            for i: f(attention(qs[i], ks[i], vs[i]))        for i: f(os[i])
absl::StatusOr<bool> ReuseAttention(Module& module, PassContext& context);

}  // namespace meshloom
