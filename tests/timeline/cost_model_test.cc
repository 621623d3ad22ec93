#include "target/cost_model.h"

#include <gtest/gtest.h>

#include "target/target_text.h"

namespace meshloom {
namespace {

Target Named(const char* name) { return *LoadTarget(name); }

MatmulShape Half(int64_t m, int64_t k, int64_t n) {
  return {
      .m = m, .k = k, .n = n, .operand_type = ElementType::kF16, .result_type = ElementType::kF16};
}

DeviceGroups Devices(int64_t count, int64_t stride = 1) {
  Dims group = Sequence(0, count);
  for (int64_t& device : group) device *= stride;
  return DeviceGroups({group});
}

// The figure is from JAX's guide to collective matmuls in Pallas.
TEST(CostModel, PredictsAPublishedMatmul) {
  EXPECT_NEAR(MatmulSeconds(Named("h100"), Half(1024, 4096, 4096)), 43e-6, 0.2 * 43e-6);
}

TEST(CostModel, ChargesMatmulsForTheirShapeAndType) {
  const Target h100 = Named("h100");
  const auto seconds = [&](MatmulShape shape) { return MatmulSeconds(h100, shape); };
  const double whole = seconds(Half(4096, 4096, 4096));
  EXPECT_GT(whole, 2.0 * 4096 * 4096 * 4096 / (h100.cublas.sustained_share * h100.half_flops));
  EXPECT_GT(32 * seconds(Half(128, 4096, 4096)), 2 * whole);
  // One row is bound by reading the weights, and a long contraction is split over the SMs.
  EXPECT_NEAR(seconds(Half(1, 8192, 8192)) / KernelSeconds(h100, 2 * 8192 * 8192), 1, 0.1);
  EXPECT_LT(seconds(Half(128, 1 << 20, 128)), 1.2 * KernelSeconds(h100, 4 * 128 << 20));

  MatmulShape shape = Half(4096, 4096, 4096);
  shape.aligned = false;
  EXPECT_GT(seconds(shape), 2 * whole);
  shape = {.m = 4096, .k = 4096, .n = 4096};
  EXPECT_GT(seconds(shape), 10 * whole);
  shape.allow_tf32 = true;
  EXPECT_LT(seconds(shape), 2.1 * whole);
  shape.operand_type = ElementType::kF8E4M3FN;
  EXPECT_LT(seconds(shape), 0.6 * whole);
}

TEST(CostModel, BoundsCollectivesByLatencyAndThenByBandwidth) {
  const Target h100 = Named("h100");
  constexpr int64_t kLarge = int64_t{1} << 33;
  const auto seconds = [&](CollectiveKind exchange, const DeviceGroups& groups, int64_t bytes) {
    return CollectiveCost(h100, exchange, groups, bytes).seconds;
  };
  EXPECT_DOUBLE_EQ(seconds(CollectiveKind::kAllReduce, Devices(8), 0),
                   h100.collective_launch_seconds + 14 * h100.intra_node.latency_seconds);
  const auto bus_rate = [&](CollectiveKind exchange, int64_t size) {
    const double laps = exchange == CollectiveKind::kAllReduce ? 2 : 1;
    return laps * (size - 1) / size * kLarge / seconds(exchange, Devices(size), kLarge);
  };
  // Larger groups get nearer to the link's rate, and the switch takes an all-reduce past it.
  EXPECT_LT(bus_rate(CollectiveKind::kAllGather, 2), 0.8 * bus_rate(CollectiveKind::kAllGather, 8));
  EXPECT_NEAR(bus_rate(CollectiveKind::kAllGather, 8), 350e9, 20e9);
  EXPECT_LT(bus_rate(CollectiveKind::kAllReduce, 2), 370e9);
  EXPECT_NEAR(bus_rate(CollectiveKind::kAllReduce, 8), 470e9, 20e9);  // nccl-tests reports 480.
  const double gather = seconds(CollectiveKind::kAllGather, Devices(8), kLarge);
  // One device a node has one network card; eight share the load.
  EXPECT_NEAR(0.875 * kLarge / seconds(CollectiveKind::kAllGather, Devices(8, 8), kLarge), 50e9,
              2e9);
  EXPECT_LT(seconds(CollectiveKind::kAllGather, Devices(16), kLarge), 1.1 * gather);
  EXPECT_NEAR(0.5 * kLarge / seconds(CollectiveKind::kAllToAll, Devices(16), kLarge), 50e9, 1e9);
}

TEST(CostModel, ChargesOtherWorkForATransfer) {
  constexpr int64_t kBytes = 1 << 28;
  const Target h100 = Named("h100");
  const TransferCost near = PermuteCost(h100, 8, {{0, 1}}, kBytes);
  const TransferCost far = PermuteCost(h100, 16, {{0, 1}, {7, 8}}, kBytes);
  EXPECT_NEAR(far.seconds / near.seconds, 370.0 / 50, 0.1);
  EXPECT_NEAR(near.interference_seconds / KernelSeconds(h100, 2 * kBytes), 1, 0.02);
  EXPECT_DOUBLE_EQ(far.interference_seconds, far.seconds * 24 / 132);
  // A job of several processes sends even inside a node through NCCL.
  const TransferCost through_nccl = PermuteCost(h100, 16, {{0, 1}}, kBytes);
  EXPECT_GT(through_nccl.seconds, 1.3 * near.seconds);
  EXPECT_GE(through_nccl.interference_seconds, through_nccl.seconds * 24 / 132);

  Target cpu = Named("cpu");
  const TransferCost copy = PermuteCost(cpu, 2, {{0, 1}}, kBytes);
  EXPECT_EQ(copy.interference_seconds, copy.seconds);
  cpu.devices_per_node = 1;
  const TransferCost sent = PermuteCost(cpu, 2, {{0, 1}}, kBytes);
  EXPECT_LT(sent.interference_seconds, sent.seconds / 4);
}

TEST(Targets, OfVersion1StillLoad) {
  const Target old = *LoadTarget(MESHLOOM_SOURCE_DIR "/tests/timeline/version1.textproto");
  EXPECT_EQ(old.half_flops, 989e12);
  EXPECT_EQ(old.collective_processors, 16);
  // As the release that wrote it predicted them.
  EXPECT_NEAR(MatmulSeconds(old, Half(1024, 4096, 4096)), 44e-6, 1e-6);
  EXPECT_NEAR(CollectiveCost(old, CollectiveKind::kAllReduce, Devices(8), 8).seconds, 15e-6, 1e-7);
  EXPECT_NEAR(CollectiveCost(old, CollectiveKind::kAllGather, Devices(8), 1 << 30).seconds, 2.57e-3,
              1e-5);

  const Target again = *ParseTarget("printed", PrintTarget(old));
  EXPECT_EQ(PrintTarget(again), PrintTarget(old));
}

TEST(CostModel, ARingIsAsSlowAsItsSlowerSide) {
  Target target = Named("h100");
  target.kernel_launch_seconds = 0;
  EXPECT_DOUBLE_EQ(RingSeconds(target, 4, 1, 10, {5, 1}), 4 * 10 + 3 * 1);
  EXPECT_DOUBLE_EQ(RingSeconds(target, 4, 2, 1, {5, 1}), 6 * 5 + 1);
}

}  // namespace
}  // namespace meshloom
