#include "backend_gpu/source/workspace.h"

#include <algorithm>
#include <numeric>
#include <variant>

#include "backend_gpu/cuda_backend.h"
#include "backend_gpu/source/kernel_code.h"

namespace meshloom {
namespace gpu {

int64_t BlasWorkspaceBytes(int compute_capability) {
  return compute_capability >= 90 ? 32 << 20 : 4 << 20;
}

int64_t CollectiveWorkspaceBytes(const Collective& collective) {
  // Sizes are rounded up to a whole element for each device.
  const int64_t rounding = std::max<int64_t>(collective.groups.group_size(), 1) * sizeof(uint64_t);
  int64_t bytes = 0;
  for (const Transfer& transfer : collective.transfers) {
    const int64_t largest = std::max(transfer.send.byte_size(), transfer.receive.byte_size());
    const int64_t most = kMaxWarmUpBytes / collective.transfers.size();
    bytes += 2 * RoundUp(std::min(largest, most) + rounding, kBufferAlignment);
  }
  return bytes;
}

WorkspaceSizes WorkspacesOf(const HostProgram& program, int compute_capability) {
  Dims scratch;
  for (const Kernel& kernel : program.kernels) {
    // Printing the many tile kernels would take long, and none has scratch memory.
    const bool tiles = std::holds_alternative<TileKernel>(kernel.body);
    scratch.push_back(tiles ? 0 : CodeFor(kernel).scratch_bytes);
  }
  WorkspaceSizes sizes = {};
  ForEachStep(program.steps, [&](const Step& step) {
    int64_t& size = sizes[static_cast<int>(step.stream)];
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      size = std::max(size, scratch[launch->kernel]);
    } else if (const auto* collective = std::get_if<Collective>(&step.action)) {
      size = std::max(size, CollectiveWorkspaceBytes(*collective));
    } else if (std::holds_alternative<Matmul>(step.action)) {
      size = std::max(size, BlasWorkspaceBytes(compute_capability));
    }
  });
  return sizes;
}

}  // namespace gpu

int64_t CudaWorkspaceBytes(const HostProgram& program, const Target& target) {
  bool has_siblings = false;
  ForEachStep(program.steps, [&](const Step& step) {
    const auto* matmul = std::get_if<Matmul>(&step.action);
    has_siblings |= matmul != nullptr && matmul->products.size() > 1;
  });
  const gpu::WorkspaceSizes sizes = gpu::WorkspacesOf(program, target.compute_capability);
  return std::accumulate(sizes.begin(), sizes.end(), has_siblings ? gpu::kPointerTableBytes : 0);
}

}  // namespace meshloom
