#pragma once

// The device memory that the backend takes beside a program's buffers. The compiler counts these
// sizes against the memory limit, and the backend allocates them.

#include <array>
#include <cstdint>

#include "runtime/host/host_program.h"

namespace meshloom::gpu {

// Of a collective: large enough for NCCL to choose the algorithm that it uses for any larger size.
inline constexpr int64_t kMaxWarmUpBytes = 16 << 20;
// For the addresses of sibling matmuls.
inline constexpr int64_t kPointerTableBytes = 512 << 10;

int64_t BlasWorkspaceBytes(int compute_capability);
// Enough for NCCL's warm-up. Devices that exchange by copies reduce through it, piece by piece.
int64_t CollectiveWorkspaceBytes(const Collective& collective);

// Steps on one stream share its workspace.
using WorkspaceSizes = std::array<int64_t, kStreamCount>;
WorkspaceSizes WorkspacesOf(const HostProgram& program, int compute_capability);

}  // namespace meshloom::gpu
