#pragma once

#include "ir/builder.h"
#include "target/pass.h"

namespace meshloom {

// Takes the initial values out of running reductions, since backends start from the first element.
//
//   Before:  y = cumulative(x, init), to_apply=f
//   After:   y = f(broadcast(init), cumulative(x), to_apply=f)
absl::StatusOr<bool> ExpandCumulativeInits(Module& module, PassContext& context);

}  // namespace meshloom
