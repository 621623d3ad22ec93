#pragma once

// The kernels that are named algorithms.

#include <memory>

#include "backend_cpu/job.h"

namespace meshloom::cpu {

absl::StatusOr<std::unique_ptr<Job>> MakeJob(const SortKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats);
absl::StatusOr<std::unique_ptr<Job>> MakeJob(const ScanKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats);
absl::StatusOr<std::unique_ptr<Job>> MakeJob(const ScatterKernel& kernel,
                                             absl::Span<const KernelParameter> parameters,
                                             int seats);

}  // namespace meshloom::cpu
