#pragma once

// The blocks that our attention kernels work in, and what they are predicted to take.

#include <cstdint>
#include <optional>
#include <vector>

#include "target/cost_model.h"

namespace meshloom {

struct AttentionShape {
  struct Sum {
    int64_t width = 0;       // Of its values. Zero if it has none.
    bool down = false;       // It runs over the rows.
    bool own_values = true;  // They are not also a side of a product.
  };

  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  Dims depths;  // Of the products.
  std::vector<Sum> sums;
  ElementType operand_type = ElementType::kF32;
  bool allow_tf32 = false;
  bool softmax = false;

  // Multiply-adds for each score.
  int64_t Terms() const {
    int64_t terms = 0;
    for (const int64_t depth : depths) terms += depth;
    for (const Sum& sum : sums) terms += sum.width;
    return terms;
  }
};

struct AttentionBlocks {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t slices = 1;
};

// What a kernel does beyond what its shape says.
struct AttentionDemand {
  double share = 1;         // Of the blocks, those that are not skipped.
  double instructions = 0;  // Of the score program, for each score.
  double bytes = 0;         // Of all its arrays, each counted once.
};

// Nothing if the kernel cannot take the shape.
std::optional<AttentionBlocks> GpuAttentionBlocks(const Target& target,
                                                  const AttentionShape& shape);
double GpuAttentionSeconds(const Target& target, const AttentionShape& shape,
                           const AttentionBlocks& blocks, const AttentionDemand& demand);

std::optional<AttentionBlocks> CpuAttentionBlocks(const Target& target,
                                                  const AttentionShape& shape);
double CpuAttentionSeconds(const Target& target, const AttentionShape& shape,
                           const AttentionBlocks& blocks, const AttentionDemand& demand);

inline std::optional<AttentionBlocks> BestBlocks(const Target& target,
                                                 const AttentionShape& shape) {
  return (target.is_cuda() ? GpuAttentionBlocks : CpuAttentionBlocks)(target, shape);
}

inline double AttentionSeconds(const Target& target, const AttentionShape& shape,
                               const AttentionBlocks& blocks, const AttentionDemand& demand) {
  return (target.is_cuda() ? GpuAttentionSeconds : CpuAttentionSeconds)(target, shape, blocks,
                                                                        demand);
}

}  // namespace meshloom
