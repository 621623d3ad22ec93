#pragma once

#include "target/pass.h"

namespace meshloom {

// Gives a matmul the ops after it that the library can apply: a scale, an addend, a bias, and ReLU
// or GELU.
//
//   Before:  d = dot(x, w)
//            y = maximum(add(d, broadcast(bias)), 0)
//   After:   y = fusion(x, w, bias), kind=kMatmul
//
// On the CPU, where `fuse` attaches any elementwise epilogue, this only chains sums of matmuls, so
// that they accumulate in place. A matmul never waits for an addend that a collective delivers:
// the two could have overlapped.
absl::StatusOr<bool> FuseLibraryEpilogues(Module& module, PassContext& context);

}  // namespace meshloom
