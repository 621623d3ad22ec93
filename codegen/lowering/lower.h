#pragma once

#include "runtime/host/host_program.h"
#include "target/pass.h"

namespace meshloom {

// A host program that is right when run on one stream, in order. It has no frees, no arena offsets
// and a kernel for every launch.
absl::StatusOr<HostProgram> Lower(const Module& module, const PassContext& context);

}  // namespace meshloom
