#pragma once

#include "runtime/host/host_program.h"
#include "target/pass.h"

namespace meshloom {

// Turns the one-stream program that lowering made into the one that runs: merged, reordered, on
// two streams, and with a planned arena. Overlap takes memory, so it spends as much as pays, and
// gives up overlap to stay within the memory limit.
void Schedule(HostProgram& program, const PassContext& context);

}  // namespace meshloom
