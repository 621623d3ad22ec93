#pragma once

#include "target/pass.h"

namespace meshloom {

// Runs the ops around a large array a block of rows at a time, as the plan asks, so that the array
// never exists whole.
//
//   Before:  z = dot(x, w)            After:  for each block i:
//            g = softmax(z) - y                 z = dot(x[i], w)
//            dx = dot(g, w)                     g = softmax(z) - y[i]
//            dw = dot(x, g)                     dx[i] = dot(g, w)
//                                               dw += dot(x[i], g)
absl::StatusOr<bool> BlockRows(Module& module, PassContext& context);

}  // namespace meshloom
