#pragma once

#include "runtime/host/host_program.h"

namespace meshloom {

// Makes one grouped call of the two permutes with which a bidirectional ring, or a halo exchange,
// sends to both neighbours: those with one origin and opposite pairs, first with first.
void GroupDirections(Block& block, const HostProgram& program);

}  // namespace meshloom
