#pragma once

#include "target/pass.h"

namespace meshloom {

// A loop that reads one stack a slice a trip and writes its new version in the same order, as a
// scan over the layers of a cache does, carries one array and updates that.
//
//   Before:  while(xs, uninitialized()), body={ xs, update(ys, f(dynamic-slice(xs, i)), i) }
//   After:   while(xs), body={ update(ys, f(dynamic-slice(ys, i)), i) }
absl::StatusOr<bool> ScanInPlace(Module& module, PassContext& context);

}  // namespace meshloom
