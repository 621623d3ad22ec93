#pragma once

#include "target/pass.h"

namespace meshloom {

// Leaves only collectives that NCCL takes as they are.
//
// NCCL moves contiguous runs. A collective along a dimension that would need many is turned so
// that the dimension leads; the transposes are views, which the neighbours usually absorb:
//
//   Before:  g = f32[64,32] all-gather(f32[64,8] x), dimensions={1}
//   After:   t = f32[32,64] all-gather(copy(transpose(x))), dimensions={0}
//            g = f32[64,32] transpose(t)
//
// A reduction on a type that NCCL lacks is widened, and its maxima and minima of floats, which
// would drop NaN, are of integers. A reduction with a combiner that it lacks, or with
// groups of different sizes, exchanges the operands and reduces them locally.
absl::StatusOr<bool> LegalizeCollectives(Module& module, PassContext& context);

}  // namespace meshloom
