#pragma once

#include "target/pass.h"

namespace meshloom {

// Split-K: a GPU matmul with a small result and a long contraction leaves most of the machine
// idle, so it becomes a batch over pieces of the contraction, added up in f32 in a fixed order.
//
//   Before:  d = bf16[64,64] dot(bf16[64,100003] x, bf16[100003,64] y)
//   After:   p = f32[48,64,64] dot(x[:, :99840] as [64,48,2080], y[:99840] as [48,2080,64])
//            r = f32[64,64] dot(x[:, 99840:], y[99840:])
//            d = convert(add(reduce(p), r))
//
// The pieces are views, so nothing is copied. The CPU backend splits its own matmuls this way.
absl::StatusOr<bool> SplitContractions(Module& module, PassContext& context);

}  // namespace meshloom
