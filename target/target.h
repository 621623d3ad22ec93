#pragma once

#include <cstdint>
#include <string>

#include "ir/status.h"
#include "ir/values/element_type.h"
#include "target/capabilities.h"

namespace meshloom {

struct Link {
  double bytes_per_second = 0;  // One way, as a ring collective achieves it.
  double latency_seconds = 0;   // Of one hop.
};

// How near a GPU's matmul library comes to the peaks.
struct MatmulLibrary {
  double latency_seconds = 0;
  double memory_share = 0.85;
  double sustained_share = 1;
  double half_rate_intensity = 12;
};

// How NCCL uses the links inside a node. Shares are of their rate.
struct CollectiveLibrary {
  double low_latency_share = 0.5;
  double bulk_hop_seconds = 3.4e-6;
  double channel_bytes_per_second = 0;
  double send_latency_seconds = 0;
  double send_share = 1;
  double peer_share = 1;
  double switch_latency_seconds = 0;
  double switch_share = 0;
};

// The hardware that a program is compiled for. target/target.proto documents the fields.
struct Target {
  enum class Kind : uint8_t { kCpu, kCuda };

  std::string name;
  Kind kind = Kind::kCpu;
  bool estimated = false;
  int compute_capability = 0;  // 90 for sm_90.
  int processors = 1;          // SMs, or cores.

  // Dense matmul peaks; zero where the hardware has no such unit.
  double f64_flops = 0;
  double f32_flops = 0;
  double tf32_flops = 0;
  double half_flops = 0;
  double f8_flops = 0;
  double int8_flops = 0;
  double instructions_per_second = 0;

  int64_t memory_bytes = 0;
  double memory_bytes_per_second = 0;

  double kernel_launch_seconds = 0;
  double collective_launch_seconds = 0;
  double read_back_seconds = 0;
  int collective_processors = 0;  // Taken from a matmul while a collective runs.

  int devices_per_node = 1;
  int devices_per_process = 0;
  Link intra_node;
  Link inter_node;
  Link host_link = {12e9, 10e-6};

  MatmulLibrary cublas;
  CollectiveLibrary nccl;

  bool is_cuda() const { return kind == Kind::kCuda; }
  Capabilities capabilities() const;
  // For matmuls, and for conversions.
  bool has_fp8_units() const { return compute_capability >= 89; }
};

// A built-in target (cpu, a100, h100, h200, b200) by name, or else a text proto at that path.
absl::StatusOr<Target> LoadTarget(absl::string_view name_or_path);

}  // namespace meshloom
