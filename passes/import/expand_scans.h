#pragma once

#include "ir/graph.h"
#include "target/pass.h"

namespace meshloom {

// Turns `scan` and `map` into ops that the later passes know.
//
//   Before:  y, last = scan(x, start), dimensions={0}, is_associative=true, to_apply=f
//   After:   y = f(start, cumulative(x), dimension=0, to_apply=f)
//            last = slice(y)
//
// A map of elementwise ops becomes those ops. Any other scan or map becomes a loop. Calls must be
// inlined first.
absl::StatusOr<bool> ExpandScans(Module& module, PassContext& context);

}  // namespace meshloom
