#pragma once

// An attention op as the kernels that will run it.

#include <optional>
#include <vector>

#include "ir/ops/composite/attention.h"
#include "target/attention/attention_cost.h"
#include "target/pass.h"

namespace meshloom {

AttentionShape ShapeOf(const Attention& attention, const PassContext& context);

// The share of the blocks that the masks are expected to leave, on the device that has most.
double ExecutedShare(const Attention& attention, const AttentionBlocks& blocks);

// Of all its kernels, before they are planned.
double EstimateSeconds(const Attention& attention, const PassContext& context);

// The same for its decomposition into library matmuls, which skips nothing.
double EstimateStoredSeconds(const Attention& attention, const PassContext& context);

}  // namespace meshloom
