#pragma once

#include "runtime/host/host_program.h"
#include "target/pass.h"

namespace meshloom {

// Lowers and schedules a fused module, and adds the workspace that the target's backend will take
// for it. The schedule leaves room for that under the memory limit.
absl::StatusOr<HostProgram> BuildHostProgram(const Module& module, PassContext& context);

}  // namespace meshloom
