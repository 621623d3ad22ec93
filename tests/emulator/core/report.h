// What the emulator counts. docs/emulator.md defines each figure.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace meshloom::emulator {

struct GpuCounts {
  uint64_t kernel_launches = 0;
  uint64_t copies = 0;
  uint64_t fills = 0;
  uint64_t peer_copies = 0;
  uint64_t uploads = 0;
  uint64_t downloads = 0;
  uint64_t matmuls = 0;
  uint64_t collectives = 0;
  uint64_t nccl_threads = 0;
  uint64_t graph_launches = 0;
  uint64_t sent_bytes = 0;
  uint64_t peak_bytes = 0;
  uint64_t pinned_bytes = 0;
};

// Loads from, or stores to, global memory.
struct GlobalCounts {
  uint64_t requests = 0;
  uint64_t sectors = 0;
  uint64_t distinct_bytes = 0;
  uint64_t accesses_by_width[6] = {};  // 1, 2, 4, 8, 16 and 32 bytes.
};

struct SharedCounts {
  uint64_t requests = 0;
  uint64_t conflicts = 0;
  uint64_t worst_ways = 0;
};

struct MultiplyAdds {
  uint64_t tensor = 0;
  uint64_t scalar = 0;
};

struct KernelCounts {
  uint64_t launches = 0;
  uint64_t warp_instructions = 0;
  GlobalCounts loads;
  GlobalCounts stores;
  SharedCounts shared;
  MultiplyAdds multiply_adds;
};

struct Report {
  std::vector<GpuCounts> gpus;
  std::map<std::string, KernelCounts> kernels;
  std::vector<std::string> violations;

  std::string ToJson() const;
};

}  // namespace meshloom::emulator
