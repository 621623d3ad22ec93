#pragma once

#include <memory>

#include "backend_cpu/job.h"
#include "runtime/kernel/attention.h"

namespace meshloom::cpu {

absl::StatusOr<std::unique_ptr<Job>> MakeJob(const AttentionKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats);

}  // namespace meshloom::cpu
