#pragma once

#include "target/pass.h"

namespace meshloom {

// Moves the transfers that a counted loop would wait for into the trip before or after their own,
// where the scheduler can hide them.
//
//   Before:  for i in [0, n):              After:  w = all-gather(ws[0])
//              w = all-gather(ws[i])               for i in [0, n - 1):
//              x = f(x, w)                           x = f(x, w)
//                                                    w = all-gather(ws[i + 1])
//                                                  x = f(x, w)
//
// Likewise, a transfer whose result is only stored or accumulated runs one trip later. It works on
// the fused graph, whose ops are close to the steps that will run.
absl::StatusOr<bool> OverlapTrips(Module& module, PassContext& context);

}  // namespace meshloom
