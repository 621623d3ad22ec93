#pragma once

#include "target/pass.h"

namespace meshloom {

// Has a scan's gradient make attention's weights again, so that both loops can fuse them.
// Likewise masks and indices that are the same in every trip, which later passes can then work out.
//
//   Before:  for i: p = softmax(q . k); ps[i] = p    After:  for i: qs[i] = q; ks[i] = k
//            for i: f(ps[i])                                 for i: f(softmax(qs[i] . ks[i]))
absl::StatusOr<bool> UnstackScores(Module& module, PassContext& context);

}  // namespace meshloom
