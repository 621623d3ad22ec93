#pragma once

// How the GPU's attention kernel lays out a block, which both its price and its code follow.

#include <cstdint>

#include "target/attention/attention_cost.h"

namespace meshloom {

// The rows of one mma. Blocks, depths and widths are multiplied in multiples of it.
inline constexpr int64_t kFragmentRows = 16;

// The terms that a tile in shared memory has room for, if a matrix has `depth`.
int64_t AttentionTileDepth(ElementType type, int64_t depth);

// The warps that share out the columns of a block, so that few rows leave none idle.
int64_t AttentionParts(const AttentionBlocks& blocks);

// The registers that a lane has for each of its rows of a sum. `width` is zero without values.
int64_t AttentionSlots(int64_t width);

}  // namespace meshloom
