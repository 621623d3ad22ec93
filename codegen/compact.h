#pragma once

#include "runtime/host/host_program.h"

namespace meshloom {

// Keeps one of each set of identical kernels and only the buffers that steps use, makes kernel
// names unique, and numbers the steps.
void Compact(HostProgram& program);

}  // namespace meshloom
