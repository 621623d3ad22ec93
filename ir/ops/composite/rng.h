#pragma once

// What rng-bit-generator computes: the counter-based generators of Salmon et al., "Parallel random
// numbers: as easy as 1, 2, 3", laid out as XLA lays them out. Element 0 of the state is the key.
//
// Philox4x32-10, the default: the 128-bit counter is (state[1], state[2]), low half first, or
// (state[1], state[0]) if the state has two elements. Block n of it gives elements 4n to 4n + 3 in
// row-major order, or 2n and 2n + 1 if they have 64 bits.
//
// Threefry2x32-20: the counter is state[1]. A block gives one 64-bit element, or two narrower ones
// that are neighbours along ThreefryPairDim.
//
// Elements narrower than 32 bits keep the low bits. The counter advances by the blocks used.

#include "ir/builder.h"

namespace meshloom {

// The two words of a Threefry block, from arrays of a key's two and a counter's two.
Instructions Threefry2x32(Builder& b, InstructionSpan words);

}  // namespace meshloom
