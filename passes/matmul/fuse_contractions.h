#pragma once

#include "target/pass.h"

namespace meshloom {

// Gives a dot to our own contraction kernel, along with the ops that make its operands out of less
// memory, if that is predicted to beat storing those and calling the library.
//
//   Before:  y = dot(x, multiply(convert(s8[4096,14336] w), broadcast(scales)))
//   After:   y = fusion(x, w, scales), kind=kContraction
//
// A ragged dot and most integer ones have no library call, and a convolution's overlapping windows
// are never stored.
absl::StatusOr<bool> FuseContractions(Module& module, PassContext& context);

}  // namespace meshloom
