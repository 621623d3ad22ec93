#pragma once

#include <memory>

#include "backend_cpu/job.h"

namespace meshloom::cpu {

absl::StatusOr<std::unique_ptr<Job>> MakeMatmulJob(const Matmul& matmul,
                                                   absl::Span<const Kernel> kernels, int seats);

// The `shared_bytes` of that job.
int64_t MatmulSharedBytes(const Matmul& matmul, int seats);

}  // namespace meshloom::cpu
