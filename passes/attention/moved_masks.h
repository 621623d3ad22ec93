#pragma once

#include <optional>

#include "passes/attention/terms.h"

namespace meshloom::attention {

// A mask that is sliced, padded, joined or reversed on its way to the scores, as a term in their
// positions. Nothing if it would have to look up an array at a place that depends on both a query
// and a key.
std::optional<TermId> TraceMovedMask(Terms& terms, Instruction& mask,
                                     const std::vector<Dims>& axes_by_dim);

}  // namespace meshloom::attention
