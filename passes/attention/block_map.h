#pragma once

#include "ir/ops/composite/attention.h"

namespace meshloom::attention {

// Whether something that varies by key is added to the scores, as a mask may be.
bool AddsToScores(const Attention& attention);

// Builds the ops that tell which of the blocks of `attention` are empty or full, where any may be.
// An added mask hides a block only if the products are known to be small beside it, and
// `bound_products` spends a pass over their matrices on that.
void AddBlockMap(Builder& b, Attention& attention, bool bound_products);

}  // namespace meshloom::attention
