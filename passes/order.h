#pragma once

#include "target/pass.h"

namespace meshloom {

// Puts the instructions of each computation in the order that they will run in: the one that keeps
// the fewest bytes alive, of a few that are tried. Where it can, it reads an array before anything
// takes its memory.
absl::StatusOr<bool> OrderInstructions(Module& module, PassContext& context);

}  // namespace meshloom
