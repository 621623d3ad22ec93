#pragma once

#include "target/pass.h"

namespace meshloom {

// Where HLO has two forms of an op, leaves one.
//
//   Before:  c = clamp(low, x, high)          // Scalar bounds; likewise select's condition.
//            t = all-to-all(a, b)             // An operand for each peer.
//            r = conditional(p, x, y), true_computation=f, false_computation=g
//            d = dot(x, y), algorithm=dot_bf16_bf16_f32
//   After:   c = clamp(broadcast(low), x, broadcast(high))
//            t = all-to-all(stack of a and b), dimensions={0}, then sliced apart
//            r = conditional(convert(p), y, x), branch_computations={g, f}
//            d = dot(bf16 convert(x), bf16 convert(y)), algorithm=dot_bf16_bf16_f32
//
// The 8-bit floats that hardware lacks enter a contraction as bf16, which holds them exactly, and
// arithmetic on f8e8m0fnu is written in f32.
absl::StatusOr<bool> NormalizeOps(Module& module, PassContext& context);

}  // namespace meshloom
