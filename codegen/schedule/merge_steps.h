#pragma once

#include "runtime/host/host_program.h"
#include "target/target.h"

namespace meshloom {

// Merges independent steps of a block, moving one to the other where its dependences allow:
//
// - Launches of small tile kernels become sections of one kernel.
// - Matmuls that share an operand become one call, which reads each of the other operands where it
//   lies. For cuBLASLt to batch them, they must also have one geometry.
void MergeSteps(Block& block, HostProgram& program, const Target& target);

}  // namespace meshloom
