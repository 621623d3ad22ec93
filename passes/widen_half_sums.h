#pragma once

#include "ir/graph.h"
#include "target/pass.h"

namespace meshloom {

// Has a reduction, scan, scatter or dot of narrow floats combine in f32, where later passes would
// store a part of its sum. They do so to split it across devices, which can overflow a type with
// less range than f32 although the total does not, and to apply an initial value after a running
// sum.
//
//   Before:  y = f16[] reduce(f16[8] x, zero), to_apply=add
//   After:   y = f16[] convert(f32[] reduce(convert(x), convert(zero)), to_apply=add)
absl::StatusOr<bool> WidenHalfSums(Module& module, PassContext& context);

// After partitioning: gives its own type back to each such dot whose contraction was not split.
absl::StatusOr<bool> NarrowWholeDots(Module& module, PassContext& context);

}  // namespace meshloom
