#pragma once

// One CUDA function, and how to launch it. Both follow from the kernel alone, so a saved program
// needs to store only the machine code.

#include <cstdint>
#include <string>
#include <vector>

#include "backend_gpu/source/writer.h"
#include "runtime/host/host_program.h"

namespace meshloom::gpu {

// The files in device/, as a bit set. Every function may use the prelude.
enum Headers : unsigned {
  kSortHeader = 1,
  kScanHeader = 2,
  kScatterHeader = 4,
  kContractionHeaders = 8,
  kMatmulHeader = 16,
  kAttentionHeaders = 32
};

// The results that a block of device/matmul.cuh computes, each way.
inline constexpr int64_t kProductTile = 64;

struct KernelCode {
  std::string name;
  std::string parameters;
  std::string body;
  unsigned headers = 0;

  int threads = 256;
  int min_resident_blocks = 0;  // On a multiprocessor; zero leaves the choice to ptxas.
  int64_t shared_bytes = 0;     // Beyond those that the body declares.
  // The grid of each pass. A function with several passes or with scratch memory takes two more
  // arguments after the kernel's own: the scratch memory and the pass's number.
  std::vector<int64_t> blocks;
  int64_t scratch_bytes = 0;

  bool takes_pass() const { return blocks.size() > 1 || scratch_bytes > 0; }
  std::string Definition() const;
};

// Such as "const f32*".
std::string PointerType(const KernelParameter& parameter);

KernelCode CodeFor(const Kernel& kernel);

// The forms of a kernel's body. Each prints the statements and fills in the rest of `code`.
void PrintBody(const TileKernel& body, const Kernel& kernel, KernelCode& code, Writer& out);
void PrintBody(const SortKernel& body, const Kernel& kernel, KernelCode& code, Writer& out);
void PrintBody(const ScanKernel& body, const Kernel& kernel, KernelCode& code, Writer& out);
void PrintBody(const ScatterKernel& body, const Kernel& kernel, KernelCode& code, Writer& out);
void PrintBody(const ContractionKernel& body, const Kernel& kernel, KernelCode& code, Writer& out);
void PrintBody(const AttentionKernel& body, const Kernel& kernel, KernelCode& code, Writer& out);

// Computes any product of these types, given a Product of device/matmul.cuh and a block a tile.
KernelCode FallbackMatmul(const MatrixProduct& product);

inline bool Reduces(const Collective& collective) {
  return collective.kind == Collective::Kind::kAllReduce ||
         collective.kind == Collective::Kind::kReduceScatter;
}

// Takes (out, parts, part_count, count), and combines parts[part_count, count] in order, with a
// thread for each of the `count` results. Devices that exchange by copies reduce with it.
KernelCode CombineParts(ElementType type, Collective::Combiner combiner);

}  // namespace meshloom::gpu
