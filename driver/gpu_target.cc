#include "driver/gpu_target.h"

#include <cmath>

#include <absl/strings/match.h>

#include "ir/status.h"

namespace meshloom {
namespace {

// The cards from a compute capability on. Rates are dense flops of one SM in one clock.
struct Generation {
  int compute_capability;
  const char* nearest_target;
  double f64, f32, half;
  double pcie_bytes_per_second;
};

// The datasheets' peaks of the A100, L40S, H100, B200 and RTX PRO 6000, over their SMs and clocks.
constexpr Generation kGenerations[] = {
    {80, "a100", 128, 128, 2048, 24e9}, {86, "a100", 4, 256, 1024, 24e9},
    {90, "h100", 256, 256, 4096, 48e9}, {100, "b200", 128, 256, 8192, 48e9},
    {120, "h100", 4, 256, 1024, 48e9},
};

bool Describes(const Target& target, const GpuInfo& gpu) {
  // PCIe versions of a chip differ in their memory clock, if in nothing else.
  constexpr double kTolerance = 0.04;
  return target.compute_capability == gpu.compute_capability &&
         target.processors == gpu.processors && !gpu.only_pcie &&
         std::abs(gpu.memory_bytes_per_second / target.memory_bytes_per_second - 1) < kTolerance;
}

absl::StatusOr<Target> Estimate(const GpuInfo& gpu) {
  const Generation* generation = kGenerations;
  for (const Generation& each : kGenerations) {
    if (each.compute_capability <= gpu.compute_capability) generation = &each;
  }
  MESHLOOM_ASSIGN(Target target, LoadTarget(generation->nearest_target));
  target.estimated = true;
  target.compute_capability = gpu.compute_capability;
  target.processors = gpu.processors;
  target.memory_bytes_per_second = gpu.memory_bytes_per_second;

  const double clocks = gpu.processors * gpu.clock_hertz;
  // GeForce cards accumulate in f32 at half the rate.
  const double half = clocks * generation->half / (absl::StrContains(gpu.name, "GeForce") ? 2 : 1);
  target.f64_flops = clocks * generation->f64;
  target.f32_flops = clocks * generation->f32;
  target.tf32_flops = half / 2;
  target.half_flops = half;
  target.f8_flops = target.has_fp8_units() ? 2 * half : 0;
  target.int8_flops = 2 * clocks * generation->half;
  target.instructions_per_second = clocks * 128;  // Four warps a clock.

  target.host_link.bytes_per_second = generation->pcie_bytes_per_second;

  // A card by itself is taken to have no NVLink, as most of those without a target do not.
  if (gpu.only_pcie || gpu.count == 1) {
    target.intra_node = {generation->pcie_bytes_per_second, /*latency_seconds=*/1e-6};
    target.collective_processors = 4;
    target.nccl = {};
  }
  return target;
}

absl::StatusOr<Target> RatesOf(const GpuInfo& gpu) {
  for (const char* name : {"a100", "h100", "h200", "b200"}) {
    MESHLOOM_ASSIGN(Target target, LoadTarget(name));
    if (Describes(target, gpu)) return target;
  }
  return Estimate(gpu);
}

}  // namespace

absl::StatusOr<Target> TargetOf(const GpuInfo& gpu) {
  MESHLOOM_ASSIGN(Target target, RatesOf(gpu));
  target.name = gpu.name;
  target.memory_bytes = gpu.memory_bytes;
  return target;
}

}  // namespace meshloom
