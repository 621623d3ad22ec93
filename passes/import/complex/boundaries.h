#pragma once

// Where complex arrays keep their stored form: at the entry's edges, and around opaque calls. These
// leave `complex`, `real` and `imag` ops for split-complex to remove.

#include "ir/graph.h"

namespace meshloom {

absl::Status PairAtBoundaries(Module& module);

}  // namespace meshloom
