#pragma once

#include <vector>

#include "ir/analysis/host_scalars.h"

namespace meshloom {

// The computation's result `result` is wanted in the memory that holds `old`.
struct Overwrite {
  const Instruction* result;
  const Instruction* old;
};

// An order in which to run a computation: the one that keeps the fewest bytes alive, of a few
// that are tried. Where it can, it reads an array before anything updates it in place.
Instructions ExecutionOrder(const Instructions& post_order, const HostScalars& host,
                            absl::Span<const Overwrite> overwrites);

}  // namespace meshloom
