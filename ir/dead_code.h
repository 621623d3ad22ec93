#pragma once

#include "ir/graph.h"

namespace meshloom {

// Whether `instruction` can be removed now. Parameters and instructions with side effects stay.
bool IsDead(const Instruction& instruction);

// Removes the instructions that nothing reads. Returns whether there were any.
bool RemoveDeadInstructions(Computation& computation);

}  // namespace meshloom
