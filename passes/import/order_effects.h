#pragma once

#include "ir/graph.h"
#include "target/pass.h"

namespace meshloom {

// Passes a token from each side effect to the next, in the order of the text, which agrees with the
// program's own tokens and control edges. From then on the order is data flow, like any other.
//
//   Before:  p = custom-call(x), custom_call_has_side_effect=true
//            q = custom-call(y), custom_call_has_side_effect=true
//   After:   p, t = custom-call(x, after-all())
//            q, u = custom-call(y, t)
//
// Calls, loops and branches with effects inside carry the token too. A custom call that takes or
// gives a token counts as an effect.
absl::StatusOr<bool> OrderEffects(Module& module, PassContext& context);

}  // namespace meshloom
