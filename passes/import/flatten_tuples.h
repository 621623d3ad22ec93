#pragma once

#include "target/pass.h"

namespace meshloom {

// Leaves only flat tuples, where an op needs one, and no tokens among the arguments and results.
//
//   Before:  p = ((f32[2], s32[]), token[]) parameter(0)      After:  p.0 = f32[2] parameter(0)
//            t = get-tuple-element(p), index=0                        p.1 = s32[] parameter(1)
//            ROOT w = while(t), ...                                   t = tuple(p.0, p.1)
//                                                                     w = while(t), ...
//                                                                     ROOT r = tuple(w#0, w#1)
//
// Afterwards the entry's parameters are arrays. A while, an opt-barrier and each branch of a
// conditional take a `tuple` instruction of their own, and bodies and branches end in one. Every
// other tuple is a root, or is read by get-tuple-element only. Calls must be inlined first.
absl::StatusOr<bool> FlattenTuples(Module& module, PassContext& context);

}  // namespace meshloom
