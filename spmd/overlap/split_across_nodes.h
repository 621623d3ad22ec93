#pragma once

#include "target/pass.h"

namespace meshloom {

// Runs a collective whose groups span nodes in two levels, where that is predicted to be faster.
//
//   Before:  y = all-gather(x), {{0,1,2,3}}      After:  a = all-gather(x), {{0,2},{1,3}}
//                                                        y = all-gather(a), {{0,1},{2,3}}
//
// A reduce-scatter goes the other way round. An all-reduce becomes a reduce-scatter within nodes,
// an all-reduce between them, and an all-gather within them.
absl::StatusOr<bool> SplitAcrossNodes(Module& module, PassContext& context);

}  // namespace meshloom
