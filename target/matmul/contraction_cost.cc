#include "target/matmul/contraction_cost.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/analysis/contractions.h"

namespace meshloom {
namespace {

// No GPU has timed these kernels, so their best tile is credited with this share of the peak.
constexpr double kUnmeasuredShare = 0.45;
constexpr int64_t kLargestSide = 128;
constexpr int64_t kSmallestSide = 16;
// A tile with this many multiply-adds for each element loaded runs at half the rate of a huge one.
constexpr double kHalfRateIntensity = 16;
// One step of the pipeline takes this many bytes of each row, and filling it takes two.
constexpr int64_t kStepBytes = 128;
// This share of the multiprocessors can keep the memory busy.
constexpr double kSaturatingShare = 0.75;
constexpr int64_t kMostSlices = 64;

// A streaming block's eight warps take up to 128 columns each, and runs of up to 128 terms.
constexpr int64_t kStreamedWidths[] = {64, 128, 256, 512, 1024};
constexpr int64_t kStreamedRun = 128;
constexpr double kSmallTraffic = 0.095;  // As a share of the stream.
constexpr double kSlowerForLessTraffic = 1.2;

// The CPU computes each operand once for a block of about this many results a side.
constexpr int64_t kCpuBlockSide = 384;
// To start the programs of a block, however small it is.
constexpr double kCpuBlockInstructions = 50e3;

double Efficiency(int64_t rows, int64_t columns) {
  const double intensity = 1.0 * rows * columns / (rows + columns);
  return intensity / (intensity + kHalfRateIntensity);
}

// Every group but one may end in a partial tile, which is half full on average.
int64_t RowTiles(const ContractionShape& shape, int64_t rows) {
  return std::max(CeilDiv(shape.m, rows) + shape.row_groups / 2,
                  std::min(shape.m, shape.row_groups));
}

double Results(const ContractionShape& shape) {
  return 1.0 * shape.batch * shape.depth_groups * shape.m * shape.n;
}

double PartialBytes(const ContractionShape& shape, const ContractionTiles& tiles) {
  return tiles.slices * Results(shape) * ByteWidth(ComputeType(shape.operand_type));
}

double GpuSeconds(const Target& target, const ContractionShape& shape,
                  const ContractionTiles& tiles) {
  const int64_t step =
      tiles.streams_rhs ? kStreamedRun : kStepBytes / ByteWidth(shape.operand_type);
  const double depth = RoundUp(CeilDiv(shape.k, shape.depth_groups * tiles.slices), step) +
                       (tiles.streams_rhs ? 0 : 2 * step);
  const int64_t column_tiles = CeilDiv(shape.n, tiles.columns);
  const int64_t blocks =
      shape.batch * shape.depth_groups * RowTiles(shape, tiles.rows) * column_tiles * tiles.slices;
  // Blocks run in waves, and a wave takes as long as if it were full.
  const double wave_blocks = RoundUp(blocks, target.processors);

  const double share =
      kUnmeasuredShare * (tiles.streams_rhs ? 1
                                            : Efficiency(tiles.rows, tiles.columns) /
                                                  Efficiency(kLargestSide, kLargestSide));
  const double products = wave_blocks * 2 * tiles.rows * tiles.columns * depth /
                          (share * PeakFlops(target, shape.operand_type, shape.allow_tf32));
  const double rhs_instructions =
      shape.rhs.instructions - (tiles.streams_rhs ? shape.rhs.shared_by_run : 0);
  const double instructions =
      wave_blocks * depth *
      (tiles.rows * shape.lhs.instructions + tiles.columns * rhs_instructions);
  const double finishing = Results(shape) * shape.epilogue.instructions;

  const double partial_bytes = PartialBytes(shape, tiles);
  const double bytes = (shape.lhs.bytes + shape.rhs.bytes +
                        (tiles.slices > 1 ? partial_bytes : shape.epilogue.bytes)) *
                       std::max(1.0, kSaturatingShare * target.processors / blocks);
  // Each streaming block fetches the few rows for itself, and does nothing else meanwhile.
  const double waiting =
      tiles.streams_rhs ? shape.lhs.bytes * column_tiles / target.memory_bytes_per_second : 0;

  const auto multiplying = [&](double more_instructions) {
    return waiting + std::max(KernelSeconds(target, bytes, instructions + more_instructions),
                              target.kernel_launch_seconds + products);
  };
  if (tiles.slices == 1) return multiplying(finishing);
  return multiplying(0) + KernelSeconds(target, partial_bytes + shape.epilogue.bytes, finishing);
}

// With each number of slices.
void AddCandidates(const Target& target, const ContractionShape& shape, ContractionTiles tiles,
                   std::vector<ContractionTiles>& candidates) {
  const int64_t most =
      std::clamp<int64_t>(shape.k / shape.depth_groups / kStreamedRun, 1, kMostSlices);
  for (; tiles.slices <= most; ++tiles.slices) {
    tiles.seconds = GpuSeconds(target, shape, tiles);
    candidates.push_back(tiles);
  }
}

// Other reads compete with the stream for the caches, so a tiling may be a little slower if that
// keeps them small.
ContractionTiles BestStream(const Target& target, const ContractionShape& shape, int64_t rows) {
  std::vector<ContractionTiles> candidates;
  for (const int64_t columns : kStreamedWidths)
    AddCandidates(target, shape, {rows, columns, 1, true}, candidates);
  const double allowed =
      kSlowerForLessTraffic * std::ranges::min(candidates, {}, &ContractionTiles::seconds).seconds;
  return std::ranges::min(candidates, {}, [&](const ContractionTiles& tiles) {
    const double other_reads = shape.lhs.bytes * CeilDiv(shape.n, tiles.columns) +
                               (tiles.slices > 1 ? PartialBytes(shape, tiles) : 0);
    const bool is_lean = tiles.seconds <= allowed && other_reads <= kSmallTraffic * shape.rhs.bytes;
    return std::pair(!is_lean, tiles.seconds);
  });
}

ContractionTiles BestGpuTiles(const Target& target, const ContractionShape& shape) {
  const int64_t group_rows = CeilDiv(shape.m, shape.row_groups);
  if (group_rows <= kMostStreamedRows && shape.depth_groups == 1 &&
      ByteWidth(shape.operand_type) == 2) {
    return BestStream(
        target, shape,
        group_rows <= kMostStreamedRows / 2 ? kMostStreamedRows / 2 : kMostStreamedRows);
  }
  // Wider sums would not fit the registers.
  const int64_t largest = ByteWidth(shape.operand_type) > 4 ? kLargestSide / 2 : kLargestSide;
  std::vector<ContractionTiles> candidates;
  for (int64_t rows = kSmallestSide; rows <= largest; rows *= 2) {
    for (int64_t columns = kSmallestSide; columns <= largest; columns *= 2)
      AddCandidates(target, shape, {rows, columns}, candidates);
  }
  return std::ranges::min(candidates, {}, &ContractionTiles::seconds);
}

double CpuSeconds(const Target& target, const ContractionShape& shape) {
  const double products = 2.0 * shape.batch * shape.m * shape.n * shape.k /
                          PeakFlops(target, shape.operand_type, /*allow_tf32=*/false);
  const double operands = 1.0 * shape.batch * shape.k *
                          (shape.m * CeilDiv(shape.n, kCpuBlockSide) * shape.lhs.instructions +
                           shape.n * RowTiles(shape, kCpuBlockSide) * shape.rhs.instructions);
  const double blocks = 1.0 * shape.batch * shape.depth_groups * RowTiles(shape, kCpuBlockSide) *
                        CeilDiv(shape.n, kCpuBlockSide);
  const double arithmetic =
      products + InstructionSeconds(target, operands + blocks * kCpuBlockInstructions +
                                                Results(shape) * shape.epilogue.instructions);
  return std::max(KernelSeconds(target, shape.lhs.bytes + shape.rhs.bytes + shape.epilogue.bytes),
                  target.kernel_launch_seconds + arithmetic);
}

}  // namespace

bool TradesOperands(const Instruction& product) {
  const auto rows = [&](int side) {
    return SizeAlong(*product.operand(side), DimsOfOperand(product, side).free);
  };
  return product.is(Opcode::kDot) && rows(1) <= kMostStreamedRows && rows(0) > rows(1) &&
         !RepeatsElements(*product.operand(0));
}

ContractionTiles BestTiles(const Target& target, const ContractionShape& shape) {
  return target.is_cuda() ? BestGpuTiles(target, shape)
                          : ContractionTiles{.seconds = CpuSeconds(target, shape)};
}

}  // namespace meshloom
