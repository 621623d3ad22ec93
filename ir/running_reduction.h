#pragma once

#include <optional>

#include "ir/ops/attributes.h"

namespace meshloom {

// The `cumulative` that reduce-window over an array of `sizes` amounts to, if any. JAX writes
// cumsum and its kin as a window that is as long as the array and padded on one side.
std::optional<CumulativeAttrs> AsRunningReduction(const Window& window, DimSpan sizes);

}  // namespace meshloom
