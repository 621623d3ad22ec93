#pragma once

#include "ir/graph.h"
#include "target/pass.h"

namespace meshloom {

// Has reductions, scans and scatters that may be split across devices add and multiply in f32, if
// their type has less range than that. A device's part can overflow where the total does not.
//
//   Before:  y = f16[] reduce(f16[8] x, zero), to_apply=add
//   After:   y = f16[] convert(f32[] reduce(convert(x), convert(zero)), to_apply=add)
absl::StatusOr<bool> WidenHalfSums(Module& module, PassContext& context);

}  // namespace meshloom
