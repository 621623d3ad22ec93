#pragma once

#include <memory>

#include "backend_cpu/job.h"

namespace meshloom::cpu {

absl::StatusOr<std::unique_ptr<Job>> MakeJob(const ContractionKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats);

}  // namespace meshloom::cpu
