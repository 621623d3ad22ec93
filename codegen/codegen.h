#pragma once

#include "runtime/host/host_program.h"
#include "target/pass.h"

namespace meshloom {

// Turns a partitioned, fused module into kernels and a scheduled host program with a planned arena.
absl::StatusOr<HostProgram> GenerateProgram(const Module& module, PassContext& context);

}  // namespace meshloom
