#include "spmd/reshard.h"

#include <gtest/gtest.h>

#include "ir/evaluator/evaluator.h"
#include "ir/verifier.h"
#include "tests/spmd/sharding_samples.h"

namespace meshloom {
namespace {

// The whole of what the devices hold: the array, behind a dimension for the manual axes and one
// for the unreduced axes.
ArraySpec Stacked(const Shape& shape, const Sharding& sharding) {
  Sharding stacked{.mesh = sharding.mesh, .dims = {{sharding.manual}, {sharding.unreduced}}};
  stacked.dims.insert(stacked.dims.end(), sharding.dims.begin(), sharding.dims.end());
  const Dims stacks = {AxesSize(sharding.manual), AxesSize(sharding.unreduced)};
  return {"x", shape.WithDims(Concat(stacks, shape.dims())), std::make_shared<Sharding>(stacked)};
}

// The sums over the unreduced axes.
Dims Totals(const Literal& stacked) {
  const int64_t partials = stacked.shape().dim(1);
  Dims totals(stacked.shape().element_count() / partials, 0);
  const int64_t size = totals.size() / stacked.shape().dim(0);
  for (int64_t i = 0; i < stacked.shape().element_count(); ++i) {
    totals[i / (size * partials) * size + i % size] += stacked.GetInteger(i);
  }
  return totals;
}

// Builds the resharding, and checks its values unless there are too many devices to evaluate.
Sent CheckReshard(const Dims& sizes, const Sharding& from, const Sharding& to, int64_t devices) {
  SCOPED_TRACE(absl::StrCat("[", absl::StrJoin(sizes, ","), "] from ", Describe(from), " to ",
                            Describe(to), " of ", devices));
  const Shape shape(ElementType::kS32, sizes);
  Module module;
  module.num_partitions = devices;
  module.partitioned = Signature{{Stacked(shape, from)}, {Stacked(shape, to)}};
  module.set_entry(module.AddComputation("main"));
  Builder builder(*module.entry());
  const Dims tile = from.LocalShape(shape).dims();
  Instruction* x = builder.Reshape(builder.Parameter(shape.WithDims(Concat({1, 1}, tile))), tile);
  Resharder resharder(devices);
  Instruction* result = resharder.Reshard(builder, {x, shape, from}, to).local;
  module.entry()->set_root(builder.Reshape(result, Concat({1, 1}, result->dims())));
  EXPECT_EQ(builder.status(), absl::OkStatus());
  EXPECT_EQ(result->shape, to.LocalShape(shape));
  EXPECT_EQ(Verify(module), absl::OkStatus());

  const Sent sent = SentBy(module);
  EXPECT_EQ(sent.bytes, resharder.Bytes(shape, from, to));
  EXPECT_TRUE(sent.all_have_causes);
  if (devices > 64 || testing::Test::HasFailure()) return sent;

  Random random(1);
  const Literal input = IntegerLiteral(module.partitioned->arguments[0].shape, 1, 99999, random);
  const absl::StatusOr<std::vector<Literal>> output = Evaluate(module, {input});
  EXPECT_EQ(output.status(), absl::OkStatus());
  if (output.ok()) {
    EXPECT_EQ(Totals((*output)[0]), Totals(input)) << sent.collectives;
  }
  return sent;
}

struct Case {
  Dims sizes;
  Sharding from;
  Sharding to;
  int64_t bytes = 0;
  const char* collectives = nullptr;  // Null where they are all permutes.
};

void CheckCases(int64_t devices, const std::vector<Case>& cases) {
  for (const Case& c : cases) {
    SCOPED_TRACE(absl::StrCat(ShardingText(c.from), " to ", ShardingText(c.to)));
    const Sent sent = CheckReshard(c.sizes, c.from, c.to, devices);
    EXPECT_EQ(sent.bytes, c.bytes) << sent.collectives;
    if (c.collectives != nullptr) {
      EXPECT_EQ(sent.collectives, c.collectives);
    } else {
      EXPECT_EQ(sent.collectives.find("all-"), std::string::npos) << sent.collectives;
    }
  }
}

TEST(Reshard, OnOneMesh) {
  const MeshPtr m = MeshOf({2, 4});
  CheckCases(8, {
                    {{8, 16}, Sharding::Replicated(2), On(m, "x,y"), 0, ""},
                    {{8, 16}, On(m, "x,"), On(m, "xy,"), 0, ""},
                    {{8, 16}, On(m, "xy,"), On(m, "x,"), 192, "all-gather"},
                    {{8, 16}, On(m, "x,y"), Sharding::Replicated(2), 448, "all-gather all-gather"},
                    {{8, 16}, On(m, "xy,"), On(m, ",xy"), 56, "all-to-all"},
                    {{8, 16}, On(m, "xy,"), On(m, ",yx"), 56, "all-to-all"},
                    {{8, 4, 4}, On(m, "xy,,"), On(m, ",y,x"), 56, "all-to-all"},
                    {{8, 16}, On(m, "y,"), On(m, ",yx"), 48, "all-to-all"},
                    {{8, 16}, On(m, "xy,"), On(m, "yx,"), 64, "collective-permute"},
                    {{8, 16}, On(m, "x,y"), On(m, "y,x"), 64},
                    {{8, 16}, On(m, "x,"), On(m, "y,"), 128, "collective-permute"},
                });
}

TEST(Reshard, ReducesAsLittleAsItCan) {
  const MeshPtr m = MeshOf({2, 4});
  CheckCases(8, {
                    {{8, 16}, On(m, "x,+y"), On(m, "x,"), 384, "all-reduce"},
                    {{8, 16}, On(m, "x,+y"), On(m, "x,y"), 192, "reduce-scatter"},
                    {{8, 16}, On(m, ",+y"), On(m, "x,"), 384, "all-reduce"},
                    {{8, 16}, On(m, ",+y"), On(m, "yx,"), 192, "reduce-scatter"},
                    {{8, 16}, On(m, ",+xy"), On(m, ",y"), 512, "reduce-scatter all-reduce"},
                    {{8, 16}, On(m, ",+xy"), On(m, ",y+x"), 384, "reduce-scatter"},
                    {{8, 16}, On(m, "x,"), On(m, "x,+y"), 0, ""},
                    {{1, 16}, On(m, ",+y"), On(m, "y,"), 96, "all-reduce"},
                });
}

TEST(Reshard, UnevenAndEmptyShards) {
  const MeshPtr m = MeshOf({2, 2});
  CheckCases(4, {
                    {{5}, On(m, "xy"), On(m, ""), 24, "all-gather"},
                    {{5}, On(m, ""), On(m, "xy"), 0, ""},
                    {{7}, On(m, "xy"), On(m, "x"), 8, "all-gather"},
                    // Tiles of 3 do not nest in tiles of 5: only element 5 changes sides.
                    {{10}, On(m, "x"), On(m, "xy"), 4, "collective-permute"},
                    {{0, 4}, On(m, "x,y"), On(m, "y,x"), 0, ""},
                });
}

TEST(Reshard, BetweenMeshes) {
  CheckCases(6, {
                    {{6, 6},
                     On(MeshOf({2, 3}), "x,y"),
                     On(MeshOf({3, 2}), "x,y"),
                     28,
                     "all-to-all collective-permute"},
                    {{6, 6}, On(MeshOf({2, 3}), "xy,"), On(MeshOf({3, 2}), "xy,"), 0, ""},
                    {{6}, On(MeshOf({6}), "x"), On(MeshOf({6}, {5, 4, 3, 2, 1, 0}), "x"), 4},
                });
}

TEST(Reshard, BetweenSubsetsOfDevices) {
  const MeshPtr all = MeshOf({4});
  const MeshPtr low = MeshOf({2}, {0, 1});
  const MeshPtr high = MeshOf({2}, {2, 3});
  const Sharding on_one = On(MeshOf({}, {1}), "");
  const Sharding on_three = On(MeshOf({}, {3}), "");
  CheckCases(4, {
                    {{8}, on_one, on_three, 32, "collective-permute"},
                    {{8}, on_one, Sharding::Replicated(1), 48, "all-reduce"},
                    {{8}, on_one, On(all, "x"), 24, "reduce-scatter"},
                    {{8}, On(all, "x"), on_three, 24, "all-gather"},
                    {{8}, Sharding::Replicated(1), on_three, 0, ""},
                    {{8}, On(low, "x"), On(high, "x"), 16, "collective-permute"},
                    {{8}, On(low, "x"), On(high, ""), 32, "collective-permute all-gather"},
                    {{8}, On(MeshOf({3}), "+x"), On(MeshOf({3}), ""), 128},
                });
}

TEST(Reshard, UsesFewCollectivesOnLargeMeshes) {
  const MeshPtr m = MeshOf({4, 256});
  const Dims sizes = {1024, 1024};
  CheckCases(1024, {
                       {sizes, On(m, "xy,"), On(m, ",yx"), 4092, "all-to-all"},
                       {sizes, On(m, "x,y"), On(m, "y,x"), 8128, "all-to-all collective-permute"},
                       {sizes, On(m, "xy,"), On(m, "y,"), 16384, "collective-permute all-gather"},
                   });
}

TEST(Reshard, RandomShardingsKeepTheirValues) {
  Random random(2026);
  for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
    const int64_t devices = Dims{2, 4, 6, 8, 12, 16}[random.Integer(0, 5)];
    Dims sizes(random.Integer(0, 3));
    for (int64_t& size : sizes) size = trial % 2 == 0 ? devices : random.Integer(1, 11);
    auto draw_mesh = [&] {
      const bool subset = trial % 5 == 4;
      return RandomMesh(subset ? random.Integer(1, devices) : devices, devices,
                        subset || random.Integer(0, 3) == 0, random);
    };
    const MeshPtr mesh = draw_mesh();
    const MeshPtr other = trial % 5 >= 3 && random.Integer(0, 3) > 0 ? draw_mesh() : mesh;
    const Axes manual = trial % 5 == 2 ? AxesOf(*mesh, "x") : Axes();
    const Sharding from = RandomSharding(mesh, sizes.size(), trial % 3 == 0, random, manual);
    const Sharding to = RandomSharding(other, sizes.size(), trial % 9 < 2, random, manual);
    const Sent sent = CheckReshard(sizes, from, to, devices);

    // With even shards on one mesh, a device takes in little more than its new shard.
    if (trial % 2 == 0 && trial % 5 < 3 && from.unreduced.empty()) {
      const int64_t shard = to.LocalShape({ElementType::kS32, sizes}).byte_size();
      EXPECT_LE(sent.bytes, 1.5 * shard) << Describe(from) << " to " << Describe(to);
    }
  }
}

}  // namespace
}  // namespace meshloom
