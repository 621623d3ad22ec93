#include <gmock/gmock.h>

#include "target/attention/attention_cost.h"

namespace meshloom {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::Le;

AttentionShape ForwardShape(int64_t batch, int64_t rows, int64_t columns, int64_t head = 128) {
  return {batch, rows, columns, {head}, {{}, {head}}, ElementType::kBF16, false, /*softmax=*/true};
}

TEST(GpuAttentionCost, IsAtMostThePublishedShareOfThePeak) {
  const Target h100 = *LoadTarget("h100");
  const AttentionShape shape = ForwardShape(8, 4 * 8192, 8192);
  for (const double share : {1.0, 0.51}) {
    const double flops = share * 2 * shape.batch * shape.rows * shape.columns * shape.Terms();
    const double seconds = AttentionSeconds(h100, shape, *BestBlocks(h100, shape), {share});
    EXPECT_THAT(flops / seconds / h100.half_flops, AllOf(Ge(0.34), Le(0.37)));
  }
}

TEST(GpuAttentionCost, SlicesLetDecodingGoAtTheSpeedOfReading) {
  const Target h100 = *LoadTarget("h100");
  const AttentionShape shape = ForwardShape(32, 4, 2048);
  const AttentionDemand demand = {.bytes = 2 * 32 * 2048 * 128 * 2};
  const auto relative = [&](AttentionBlocks blocks) {
    return AttentionSeconds(h100, shape, blocks, demand) / KernelSeconds(h100, demand.bytes);
  };
  const AttentionBlocks best = *BestBlocks(h100, shape);
  EXPECT_THAT(relative(best), AllOf(Ge(1), Le(1.25)));
  EXPECT_GT(relative({best.rows, best.columns, /*slices=*/1}), 3);
}

TEST(GpuAttentionCost, DeclinesOnlyWhatSharedMemoryCannotHold) {
  const Target h100 = *LoadTarget("h100");
  AttentionShape shape = ForwardShape(8, 4096, 4096, 256);
  shape.operand_type = ElementType::kF32;
  shape.depths = {256, 256};
  EXPECT_TRUE(BestBlocks(h100, shape));
  shape.depths = {256, 256, 256};
  EXPECT_FALSE(BestBlocks(h100, shape));
}

}  // namespace
}  // namespace meshloom
