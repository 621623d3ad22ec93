#pragma once

#include "ir/builder.h"
#include "target/pass.h"

namespace meshloom {

// Turns rng-bit-generator into elementwise arithmetic on iotas, giving the bits in ir/rng.h.
//
//   Before:  r = (u64[2], u32[8,4]) rng-bit-generator(state)
//   After:   n = the flat position of each element
//            r = tuple(advanced state, word n % 4 of philox(key, counter + n / 4))
//
// Each element computes its whole block. That repeats work, but it fuses into its reader and can be
// sharded in any way with no communication.
absl::StatusOr<bool> ExpandRngBitGenerators(Module& module, PassContext& context);

// The two words of a Threefry block, from arrays of a key's two and a counter's two.
Instructions Threefry2x32(Builder& b, InstructionSpan words);

}  // namespace meshloom
