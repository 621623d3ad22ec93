#pragma once

#include <optional>

#include "ir/values/dims.h"

namespace meshloom {

// Where each of `dims` ends up when an array of sizes `from` is reshaped to `to`, if that neither
// splits nor merges any of them.
std::optional<Dims> DimsAfterReshape(DimSpan from, DimSpan to, DimSpan dims);

}  // namespace meshloom
