#include "target/attention/gpu_blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "target/gpu_limits.h"

namespace meshloom {
namespace {

// No GPU has timed the kernel. This is the share of an H100's peak that FlashAttention-2, which
// works the same way, is published to reach.
constexpr double kUnmeasuredAttentionShare = 0.37;
// Under a causal mask, larger blocks would waste too much of a length of 1,024.
constexpr int64_t kMostBlockRows = 128;
constexpr int64_t kMostBlockColumns = 64;
// A block with this many rows runs at half the rate of a huge one.
constexpr double kHalfRateRows = 8;
// Fewer columns than this do not make up for a block's barrier and rescaling.
constexpr double kFullRateColumns = 32;
constexpr double kNarrowBlockShare = 0.8;
// Without a second stage, copies and products take turns.
constexpr double kOneStageShare = 0.6;
// With more registers of sums than this, a lane keeps some in local memory.
constexpr int64_t kMostSumRegisters = 192;
constexpr double kSpillingShare = 0.5;

// A multiprocessor has registers for this many of the kernel's warps, and needs them all to reach
// that share, but only kSaturatingWarps to keep the memory busy.
constexpr int64_t kResidentWarps = 8;
constexpr double kSaturatingWarps = 6;
constexpr int64_t kResidentSharedBytes = 2 * kGpuSharedBytes;
constexpr int64_t kBusyWarps = 4;  // Of a thread block: one for each tensor core.
// To load the rows and to store the sums takes as long as this many more columns.
constexpr int64_t kOverheadColumns = 64;
// For each score: the maximum, the difference, the exponential and the rescaling.
constexpr double kSoftmaxInstructions = 8;
constexpr int64_t kMostColumnSlices = 128;

// What one thread block takes up.
struct BlockFootprint {
  int64_t warps = 0;
  int64_t slots = 0;
  int64_t terms = 0;  // Multiply-adds for each score, with the padding.
  int64_t stages = 0;
  int64_t shared_bytes = 0;
};

BlockFootprint FootprintOf(const AttentionShape& shape, const AttentionBlocks& blocks) {
  const int64_t parts = AttentionParts(blocks);
  BlockFootprint footprint = {.warps = CeilDiv(blocks.rows, kFragmentRows) * parts,
                              .slots = shape.softmax};
  const auto line_bytes = [&](int64_t depth) {
    return AttentionTileDepth(shape.operand_type, depth) * ByteWidth(shape.operand_type);
  };
  int64_t row_bytes = 0, stage_bytes = 0;
  for (const int64_t depth : shape.depths) {
    footprint.terms += RoundUp(depth, kFragmentRows);
    row_bytes += blocks.rows * line_bytes(depth);
    stage_bytes += blocks.columns * line_bytes(depth);
  }
  for (const AttentionShape::Sum& sum : shape.sums) {
    footprint.terms += RoundUp(sum.width, kFragmentRows);
    footprint.slots += AttentionSlots(sum.width);
    if (sum.width > 0 && sum.own_values) stage_bytes += blocks.columns * line_bytes(sum.width);
  }
  footprint.stages = row_bytes + 2 * stage_bytes <= kGpuSharedBytes ? 2 : 1;
  // Parts are merged through shared memory, where each row has the slots of four lanes.
  footprint.shared_bytes =
      std::max<int64_t>(row_bytes + footprint.stages * stage_bytes,
                        parts > 1 ? blocks.rows * 4 * footprint.slots * sizeof(float) : 0);
  return footprint;
}

double ShareOfPeak(const AttentionBlocks& blocks, const BlockFootprint& footprint) {
  const auto efficiency = [](int64_t rows) { return rows / (rows + kHalfRateRows); };
  return kUnmeasuredAttentionShare * efficiency(blocks.rows) / efficiency(kMostBlockRows) *
         (blocks.columns < kFullRateColumns ? kNarrowBlockShare : 1) *
         (footprint.stages == 1 ? kOneStageShare : 1) *
         (2 * footprint.slots > kMostSumRegisters ? kSpillingShare : 1);
}

// Of the matrices and the sums, which is enough to choose blocks by.
double MatrixBytes(const AttentionShape& shape) {
  double elements = 0;
  for (const int64_t depth : shape.depths) elements += 1.0 * depth * (shape.rows + shape.columns);
  for (const AttentionShape::Sum& sum : shape.sums) {
    elements += 1.0 * sum.width * (shape.rows + (sum.own_values ? shape.columns : 0));
  }
  return shape.batch * elements * ByteWidth(shape.operand_type);
}

}  // namespace

int64_t AttentionTileDepth(ElementType type, int64_t depth) {
  const int64_t period = 128 / ByteWidth(type);  // Of the tile's swizzle.
  return depth > period ? RoundUp(depth, period)
                        : std::bit_ceil<uint64_t>(std::max(depth, kFragmentRows));
}

int64_t AttentionParts(const AttentionBlocks& blocks) {
  return std::max<int64_t>(
      std::min(kBusyWarps * kFragmentRows / blocks.rows, blocks.columns / kFragmentRows), 1);
}

int64_t AttentionSlots(int64_t width) { return width == 0 ? 1 : RoundUp(width, kFragmentRows) / 4; }

double GpuAttentionSeconds(const Target& target, const AttentionShape& shape,
                           const AttentionBlocks& blocks, const AttentionDemand& demand) {
  const BlockFootprint footprint = FootprintOf(shape, blocks);
  const int64_t thread_blocks = shape.batch * CeilDiv(shape.rows, blocks.rows) * blocks.slices;
  const int64_t places =
      target.processors *
      std::max<int64_t>(1, std::min(kResidentWarps / footprint.warps,
                                    kResidentSharedBytes / footprint.shared_bytes));
  // Where a mask makes thread blocks unequal, the light ones fill in the last wave. The heaviest is
  // taken to have twice the mean, as under a causal mask.
  const double filled = 1.0 * thread_blocks / places;
  const double full_waves =
      std::max(demand.share * std::lerp(filled, std::ceil(filled), demand.share),
               std::min(1.0, 2 * demand.share));
  const int64_t columns =
      CeilDiv(CeilDiv(shape.columns, blocks.columns), blocks.slices) * blocks.columns;
  // Those that the whole GPU could have made in the time.
  const double scores = (full_waves * columns + std::max(filled, 1.0) * kOverheadColumns) *
                        blocks.rows * target.processors * kResidentWarps / footprint.warps;
  const double products =
      2 * scores * footprint.terms /
      (ShareOfPeak(blocks, footprint) * PeakFlops(target, shape.operand_type, shape.allow_tf32));
  const double instructions =
      scores * (demand.instructions + (shape.softmax ? kSoftmaxInstructions : 0));

  const double partial_bytes = blocks.slices > 1 ? 1.0 * blocks.slices * shape.batch * shape.rows *
                                                       4 * footprint.slots * sizeof(float)
                                                 : 0;
  const double idle_memory = std::max(1.0, kSaturatingWarps * target.processors /
                                               (std::min(thread_blocks, places) * footprint.warps));
  const double sweeping =
      std::max(KernelSeconds(target, (demand.bytes + partial_bytes) * idle_memory, instructions),
               target.kernel_launch_seconds + products);
  return sweeping + (blocks.slices > 1 ? KernelSeconds(target, partial_bytes) : 0);
}

std::optional<AttentionBlocks> GpuAttentionBlocks(const Target& target,
                                                  const AttentionShape& shape) {
  if (std::ranges::any_of(shape.sums, &AttentionShape::Sum::down)) return std::nullopt;
  const AttentionDemand demand = {.bytes = MatrixBytes(shape)};
  std::optional<AttentionBlocks> best;
  double least = 0;
  // Of two that take as long, the larger blocks win.
  const int64_t most_rows =
      std::clamp<int64_t>(std::bit_ceil<uint64_t>(shape.rows), kFragmentRows, kMostBlockRows);
  for (int64_t rows = most_rows; rows >= kFragmentRows; rows /= 2) {
    for (int64_t columns = kMostBlockColumns; columns >= kFragmentRows; columns /= 2) {
      if (FootprintOf(shape, {rows, columns}).shared_bytes > kGpuSharedBytes) continue;
      // Slices only serve to fill the GPU, and so their partial sums stay small.
      const int64_t most_slices = std::min({kMostColumnSlices, CeilDiv(shape.columns, columns),
                                            CeilDiv(kResidentWarps / kBusyWarps * target.processors,
                                                    shape.batch * CeilDiv(shape.rows, rows))});
      for (int64_t slices = 1; slices <= most_slices; ++slices) {
        const double seconds = GpuAttentionSeconds(target, shape, {rows, columns, slices}, demand);
        if (best && seconds >= least) continue;
        best = {rows, columns, slices};
        least = seconds;
      }
    }
  }
  return best;
}

}  // namespace meshloom
