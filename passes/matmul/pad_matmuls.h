#pragma once

#include "target/pass.h"

namespace meshloom {

// Pads a GPU matmul whose rows are not aligned for tensor cores, if the cost model says that the
// faster matmul is worth the copies.
//
//   Before:  d = bf16[4096,4093] dot(bf16[4096,4097] x, bf16[4097,4093] y)
//   After:   p = bf16[4096,4096] dot(bf16[4096,4104] pad(x), bf16[4104,4096] pad(y))
//            d = bf16[4096,4093] slice(p)
//
// The CPU packs its operands anyway, so alignment does not matter there. Eight-bit matmuls have no
// choice, and canonicalize-dots pads them.
absl::StatusOr<bool> PadMatmuls(Module& module, PassContext& context);

}  // namespace meshloom
