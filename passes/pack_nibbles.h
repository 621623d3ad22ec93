#pragma once

#include "target/pass.h"

namespace meshloom {

// Removes s4 and u4, so that no later pass and no backend needs to know them.
//
// An array in memory becomes its bytes (ir/values/nibbles.h), and an op that only moves whole bytes
// works on those. Any other op works on s8, which holds both types, and wraps its result.
//
//   Before:  w = s4[3,4,8] parameter(0)
//            l = s4[1,4,8] slice(w)
//            f = f32[1,4,8] convert(l)
//   After:   w = u8[3,4,4] parameter(0)
//            l = u8[1,4,4] slice(w)
//            n = s32[1,4,4,2] (convert(broadcast(l)) << 28 - 4 * iota) >> 28
//            f = f32[1,4,8] convert(reshape(n))
//
// The module's signature keeps the 4-bit types.
absl::StatusOr<bool> PackNibbles(Module& module, PassContext& context);

}  // namespace meshloom
