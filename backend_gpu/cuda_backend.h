#pragma once

// The CUDA backend's entry points. NVIDIA's libraries are opened on first use, so a call that needs
// one that is missing returns an error that says so. Printing source needs none.

#include <cstdint>
#include <memory>
#include <string>

#include "ir/status.h"
#include "runtime/backend.h"
#include "target/target.h"

namespace meshloom {

struct GpuInfo {
  std::string name;            // Such as "NVIDIA H100 80GB HBM3".
  int compute_capability = 0;  // 90 for sm_90.
  int processors = 0;
  int64_t memory_bytes = 0;
  int count = 0;  // GPUs in the machine.
  double clock_hertz = 0;
  double memory_bytes_per_second = 0;
  bool only_pcie = false;  // There is a second GPU, and no NVLink to it.
};

// Describes this machine's first GPU, or says why CUDA is unusable.
absl::StatusOr<GpuInfo> DetectGpu();

// A backend for a mesh of `device_count` devices. With fewer GPUs than that, devices share them.
// The processes of a `cluster` that are on one machine take its GPUs in the order of their ranks.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(int64_t device_count,
                                                         const Cluster* cluster = nullptr);

// Compiles with NVRTC and needs no GPU. A code object holds a cubin, and PTX as its portable form.
absl::StatusOr<std::unique_ptr<KernelCompiler>> MakeCudaCompiler(const Target& target);

// What the backend takes on each device beside the program's buffers. It needs no GPU.
int64_t CudaWorkspaceBytes(const HostProgram& program, const Target& target);

// The program's kernels as one CUDA C++ file that includes nothing.
absl::StatusOr<std::string> CudaSource(const HostProgram& program, const Target& target);

}  // namespace meshloom
