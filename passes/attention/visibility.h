#pragma once

#include "ir/ops/composite/attention.h"

namespace meshloom::attention {

// Tries the masks that follow from constants alone on a grid of scores. Those that depend on data
// are taken to be open.
Attention::Visibility EstimateVisibility(const Attention& attention);

}  // namespace meshloom::attention
