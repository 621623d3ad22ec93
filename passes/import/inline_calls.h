#pragma once

#include "target/pass.h"

namespace meshloom {

// Replaces calls, composites and fusions by their bodies.
//
//   Before:  f { p = parameter(0)  ROOT n = negate(p) }      After:  ROOT n = negate(x)
//            ROOT y = call(x), to_apply=f
//
// Copies that compute the same value are merged on the way, so a function that is reached by
// exponentially many paths with the same arguments is inlined once.
//
// Then gives each while and conditional computations of its own, which later passes may edit.
absl::StatusOr<bool> InlineCalls(Module& module, PassContext& context);

}  // namespace meshloom
