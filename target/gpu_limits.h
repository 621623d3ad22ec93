#pragma once

#include <cstdint>

namespace meshloom {

// The shared memory that our kernels give a thread block. The least that any GPU from sm_80 on
// allows is 99 KiB.
inline constexpr int64_t kGpuSharedBytes = 96 << 10;

}  // namespace meshloom
