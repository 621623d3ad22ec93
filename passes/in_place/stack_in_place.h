#pragma once

#include "target/pass.h"

namespace meshloom {

// A concatenation that must be stored, of parts that would be stored too, becomes one update for
// each part. Lowering then computes each part in its window. If the parts are new versions of the
// same windows of one array, as when a cache is taken apart and stacked again, that is the array
// that they update, and a part that has not changed needs nothing.
//
//   Before:  c = concatenate(f(x[0:1]), x[1:2], g(x[2:3]))
//   After:   c = dynamic-update-slice(dynamic-update-slice(x, f(x[0:1]), 0), g(x[2:3]), 2)
absl::StatusOr<bool> StackInPlace(Module& module, PassContext& context);

}  // namespace meshloom
