#pragma once

#include "target/pass.h"

namespace meshloom {

// Turns each complex array into a tuple of its real and imaginary parts, which flatten-tuples then
// dissolves. Arguments, results and the arrays of opaque calls keep their bytes: they become real
// arrays whose last dimension is the two parts.
//
//   Before:  z = c64[8] parameter(0)      After:  p = f32[8,2] parameter(0)
//            y = c64[8] negate(z)                 y = (negate(p[:, 0]), negate(p[:, 1]))
absl::StatusOr<bool> SplitComplex(Module& module, PassContext& context);

}  // namespace meshloom
