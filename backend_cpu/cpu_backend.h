#pragma once

#include <memory>

#include "runtime/backend.h"

namespace meshloom {

// Runs any number of devices on this process's cores. Its programs need no code objects.
// If `processes` run on this machine and nothing confines this one, it takes its share of them.
std::unique_ptr<Backend> MakeCpuBackend(int processes = 1);

// What it takes for each device beside the program's buffers: the partial results that threads
// share during a step.
int64_t CpuWorkspaceBytes(const HostProgram& program, int cores);

}  // namespace meshloom
