#include <algorithm>

#include "target/attention/attention_cost.h"

namespace meshloom {
namespace {

// The widest panel of any instruction set. A causal mask of length 1,024 then wastes a sixteenth.
constexpr int64_t kCpuBlockSide = 64;
// The columns' lines are packed once for about this many rows.
constexpr int64_t kCpuBandRows = 256;
// With so few rows, plain dots are faster, since they read f32 keys without transposing them.
constexpr int64_t kCpuUnpackedRows = 4;
constexpr double kCpuPackingInstructions = 2;  // For each element.
constexpr double kCpuSoftmaxInstructions = 16;

}  // namespace

std::optional<AttentionBlocks> CpuAttentionBlocks(const Target& /*target*/,
                                                  const AttentionShape& shape) {
  if (shape.operand_type == ElementType::kF32 && shape.rows <= kCpuUnpackedRows)
    return std::nullopt;
  return AttentionBlocks{kCpuBlockSide, kCpuBlockSide};
}

// Narrow operands are widened, and nothing overlaps the products.
double CpuAttentionSeconds(const Target& target, const AttentionShape& shape,
                           const AttentionBlocks& /*blocks*/, const AttentionDemand& demand) {
  const double columns = demand.share * shape.batch * shape.columns;
  const double scores = columns * shape.rows;
  const double products =
      2 * scores * shape.Terms() / PeakFlops(target, ElementType::kF32, /*allow_tf32=*/false);
  const double instructions =
      scores * (demand.instructions + (shape.softmax ? kCpuSoftmaxInstructions : 0)) +
      columns * CeilDiv(shape.rows, kCpuBandRows) * shape.Terms() * kCpuPackingInstructions;
  return std::max(
      KernelSeconds(target, demand.bytes),
      target.kernel_launch_seconds + products + InstructionSeconds(target, instructions));
}

}  // namespace meshloom
