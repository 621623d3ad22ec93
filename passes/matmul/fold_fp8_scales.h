#pragma once

#include "target/pass.h"

namespace meshloom {

// Multiplies fp8 operands as they are, and scales the result. They then travel as fp8, and reach
// the fp8 path of the matmul library.
//
//   Before:  y = dot(multiply(convert(a), broadcast(s)), divide(convert(b), broadcast(t)))
//   After:   y = multiply(dot(a, b), broadcast(divide(s, t)))
//
// Reshapes, transposes and sharding constraints may lie in between.
absl::StatusOr<bool> FoldFp8Scales(Module& module, PassContext& context);

}  // namespace meshloom
