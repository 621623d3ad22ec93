#pragma once

// Rewrites a site so that its transfers and its matmuls go a piece at a time.

#include "spmd/overlap/ring.h"
#include "spmd/overlap/site.h"

namespace meshloom::overlap {

// The number of pieces that `ring` cuts the site's work into.
int64_t PieceCount(const Site& site, const Ring& ring);

// Removes what it replaces, except for an all-gather, which may have other readers. Returns the
// loop of an all-gather, and otherwise null.
absl::StatusOr<Instruction*> Pipeline(const Site& site, const Ring& ring);

}  // namespace meshloom::overlap
