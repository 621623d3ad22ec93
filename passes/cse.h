#pragma once

#include "target/pass.h"

namespace meshloom {

// Computes equal values once, collectives included, and shares equal scalar computations.
//
//   Before:  a = all-gather(x), channel_id=1        After:  a = all-gather(x), channel_id=1
//            b = all-gather(x), channel_id=2                c = dot(a, a)
//            c = dot(a, b)
//
// What follows an opt-barrier stays apart from what precedes it. Before partitioning, arrays built
// from constants alone stay apart too, so that each copy can take the sharding of its reader.
absl::StatusOr<bool> EliminateCommonSubexpressions(Module& module, PassContext& context);

// The same for one computation whose calls have just been inlined, so that it stays small. This
// also merges the copies of one loop, branch, tuple or barrier, and long chains built from
// constants.
void MergeInlinedCopies(Computation& computation);

}  // namespace meshloom
