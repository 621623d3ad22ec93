#pragma once

#include <memory>

#include "backend_cpu/job.h"

namespace meshloom::cpu {

// Host memory is just another arena here, and the cores do the copying.
std::unique_ptr<Job> MakeHostCopyJob(const HostCopy& copy);

}  // namespace meshloom::cpu
