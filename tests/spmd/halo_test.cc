#include "spmd/halo.h"

#include <functional>

#include <gtest/gtest.h>

#include "ir/evaluator/evaluator.h"
#include "ir/verifier.h"
#include "tests/spmd/sharding_samples.h"

namespace meshloom {
namespace {

using BuildOp = std::function<Instruction*(Builder&, Instruction* x)>;

std::unique_ptr<Module> NewModule(int64_t devices) {
  auto module = std::make_unique<Module>();
  module->num_partitions = devices;
  module->set_entry(module->AddComputation("main"));
  return module;
}

// Partitions the ops that `build` makes, the last in `to` and the others like their operand, and
// compares the result with that of one device.
Sent CheckMove(const Dims& sizes, const Sharding& from, const Sharding& to, const BuildOp& build) {
  const int64_t devices = from.mesh->devices.size();
  const Shape shape(ElementType::kS32, sizes);
  const std::unique_ptr<Module> whole = NewModule(1);
  Builder global(*whole->entry());
  Instruction* root = build(global, global.Parameter(shape));
  whole->entry()->set_root(root);
  EXPECT_EQ(global.status(), absl::OkStatus());
  if (root->is(Opcode::kParameter)) return {};
  SCOPED_TRACE(absl::StrCat(Info(root->opcode()).name, " of ", shape.ToString(), " ",
                            Describe(from), " to ", root->shape.ToString(), " ", Describe(to)));

  const std::unique_ptr<Module> module = NewModule(devices);
  auto reduced = [](Sharding sharding) {
    sharding.unreduced.clear();
    return std::make_shared<Sharding>(std::move(sharding));
  };
  module->partitioned = Signature{{{"x", shape, reduced(from)}}, {{"y", root->shape, reduced(to)}}};
  Builder builder(*module->entry());
  Resharder resharder(devices);
  std::vector<ShardedValue> values(whole->entry()->id_bound());
  auto value_of = [&](const Instruction& op) { return values[op.id()]; };
  auto sharding_of = [&](const Instruction& op) { return values[op.id()].sharding; };
  for (const Instruction* op : whole->entry()->PostOrder()) {
    if (op->is(Opcode::kParameter)) {
      const ShardedValue x{builder.Parameter(from.LocalShape(shape)), shape, *reduced(from)};
      values[op->id()] = resharder.Reshard(builder, x, from);
    } else if (op->is(Opcode::kConstant)) {
      values[op->id()] = {module->entry()->AddClone(*op, {}), op->shape, Sharding::Replicated(0)};
    } else {
      const Sharding& sharding = op == root ? to : from;
      const int64_t expected =
          SentBy(*module).bytes + MoveBytes(resharder, *op, sharding_of, sharding);
      values[op->id()] = PartitionMove(resharder, builder, *op, value_of, sharding);
      module->entry()->set_root(values[op->id()].local);
      EXPECT_EQ(SentBy(*module).bytes, expected);
    }
  }
  module->entry()->set_root(resharder.Reshard(builder, values[root->id()], *reduced(to)).local);
  const Instructions built = module->entry()->PostOrder();
  for (auto op = built.rbegin(); op != built.rend(); ++op) {
    const bool used = !(*op)->users().empty() || (*op)->is_root() || (*op)->is(Opcode::kParameter);
    if (!used) module->entry()->Remove(*op);
  }
  EXPECT_EQ(builder.status(), absl::OkStatus());
  EXPECT_EQ(Verify(*module), absl::OkStatus());
  const Sent sent = SentBy(*module);
  EXPECT_TRUE(sent.all_have_causes);
  if (testing::Test::HasFailure()) return sent;

  Random random(1);
  const Literal input = IntegerLiteral(shape, 1, 99999, random);
  const absl::StatusOr<std::vector<Literal>> expected = Evaluate(*whole, {input});
  const absl::StatusOr<std::vector<Literal>> actual = Evaluate(*module, {input});
  EXPECT_EQ(actual.status(), absl::OkStatus());
  EXPECT_TRUE(expected.ok() && actual.ok() && *expected == *actual) << sent.collectives;
  return sent;
}

BuildOp Slice(const std::vector<SliceRange>& ranges) {
  return [=](Builder& b, Instruction* x) { return b.Slice(x, ranges); };
}

BuildOp Pad(const std::vector<Padding>& padding, int64_t fill = -7) {
  return [=](Builder& b, Instruction* x) { return b.Pad(x, b.Index(fill), padding); };
}

BuildOp Reverse(const Dims& dims) {
  return [=](Builder& b, Instruction* x) { return b.Reverse(x, dims); };
}

BuildOp Reshape(const Dims& sizes) {
  return [=](Builder& b, Instruction* x) { return b.Reshape(x, sizes); };
}

BuildOp Windows(const Window& window) {
  return [=](Builder& b, Instruction* x) {
    return b.Add(Opcode::kWindows, {x, b.Index(-7)}, WindowAttrs{window});
  };
}

// Joins slices of x along `dim`.
BuildOp Splice(int64_t dim, const std::vector<SliceRange>& ranges) {
  return [=](Builder& b, Instruction* x) {
    Instructions parts;
    for (const SliceRange& range : ranges) {
      parts.push_back(b.SliceInDim(x, dim, range.start, range.limit));
    }
    return b.Add(Opcode::kConcatenate, parts, DimensionsAttrs{{dim}});
  };
}

TEST(Halo, SendsOnlyWhatCrossesABoundary) {
  struct Case {
    const char* name;
    Dims sizes;
    const char* from;
    const char* to;
    BuildOp build;
    int64_t elements;
    int64_t collectives;
  };
  const WindowDim three{.size = 3, .pad_low = 1, .pad_high = 1};
  const WindowDim wide{.size = 3, .pad_low = 3, .pad_high = 3, .window_dilation = 3};
  const WindowDim pool{.size = 2, .stride = 2};
  const WindowDim long_window{.size = 16, .pad_low = 1, .pad_high = 1};
  const std::vector<Case> cases = {
      {"halo", {16}, "xy", "xy,", Windows({three}), 2, 2},
      {"halo wider than a shard", {8}, "xy", "xy,", Windows({wide}), 5, 3},
      {"corners ride with edges", {8, 8}, "x,y", "x,y,,", Windows({three, three}), 10, 2},
      {"aligned pooling", {16}, "xy", "xy,", Windows({pool}), 0, 0},
      {"split windows", {16}, "xy", ",xy", Windows({long_window}), 2, 2},
      {"roll", {16}, "xy", "xy", Splice(0, {{15, 16}, {0, 15}}), 1, 1},
      {"long roll", {16}, "xy", "xy", Splice(0, {{5, 16}, {0, 5}}), 4, 2},
      {"reverse", {8, 6}, "x,y", "x,y", Reverse({0, 1}), 12, 1},
      {"aligned stride", {16}, "xy", "xy", Slice({{1, 16, 2}}), 0, 0},
      {"shifted slice", {16}, "xy", "xy", Slice({{3, 15}}), 2, 1},
      {"one row to all", {16, 4}, "xy,", ",", Slice({{9, 10}, {0, 4}}), 6, 1},
      {"slice before gathering", {4, 16}, "xy,", ",", Slice({{0, 4}, {3, 4}}), 3, 1},
      {"aligned interior pad", {8}, "xy", "xy", Pad({{1, 0, 1}}), 0, 0},
      {"split into sub-axes", {16}, "xy", "x,y", Reshape({2, 8}), 0, 0},
      {"merge a minor axis", {4, 8}, ",xy", "xy", Reshape({32}), 6, 1},
      {"uneven merge", {7, 2}, "x,", "x", Reshape({14}), 1, 1},
  };
  const MeshPtr mesh = MeshOf({2, 2});
  for (const Case& c : cases) {
    const Sent sent = CheckMove(c.sizes, On(mesh, c.from), On(mesh, c.to), c.build);
    EXPECT_EQ(sent.bytes, 4 * c.elements) << c.name << ": " << sent.collectives;
    EXPECT_EQ(std::ranges::count(sent.collectives, ' ') + !sent.collectives.empty(), c.collectives)
        << c.name << ": " << sent.collectives;
  }
}

SliceRange RandomRange(int64_t size, Random& random) {
  const int64_t start = random.Integer(0, size - 1);
  return {start, random.Integer(start + (random.Integer(0, 15) > 0), size), random.Integer(1, 3)};
}

WindowDim RandomWindowDim(Random& random) {
  return {.size = random.Integer(1, 4),
          .stride = random.Integer(1, 3),
          .pad_low = random.Integer(-1, 4),
          .pad_high = random.Integer(0, 4),
          .base_dilation = std::max<int64_t>(1, random.Integer(-1, 3)),
          .window_dilation = random.Integer(1, 2)};
}

// An op on an array of `sizes`, and the rank of its result.
std::pair<BuildOp, int64_t> RandomOp(int kind, const Dims& sizes, Random& random) {
  const int64_t rank = sizes.size();
  const int64_t dim = random.Integer(0, rank - 1);
  std::vector<SliceRange> ranges;
  std::vector<Padding> padding;
  Window window;
  for (int64_t size : sizes) {
    const bool moved = ranges.size() == dim || random.Integer(0, 1) == 0;
    ranges.push_back(moved ? RandomRange(size, random) : SliceRange{0, size});
    const Padding edges{random.Integer(-size / 2, 6), random.Integer(-size / 2, 6),
                        random.Integer(0, 2)};
    padding.push_back(moved ? edges : Padding());
    window.push_back(moved ? RandomWindowDim(random) : WindowDim());
  }
  if (kind == 0) return {Slice(ranges), rank};
  if (kind == 1) return {Pad(padding, random.Integer(-1, 0)), rank};
  if (kind == 2) return {Reverse(Sequence(dim, rank)), rank};
  if (kind == 3) return {Windows(window), 2 * rank};
  if (kind == 4) {
    return {Splice(dim, {ranges[dim], {0, sizes[dim]}, RandomRange(sizes[dim], random)}), rank};
  }
  Dims regrouped(random.Integer(1, 4), 1);
  for (int64_t factor : RandomFactors(Product(sizes), random)) {
    regrouped[random.Integer(0, regrouped.size() - 1)] *= factor;
  }
  return {Reshape(regrouped), regrouped.size()};
}

// The same, after a slice that it can fold in.
std::pair<BuildOp, int64_t> RandomOpOnSlice(const Dims& sizes, Random& random) {
  std::vector<SliceRange> ranges;
  Dims sliced;
  for (int64_t size : sizes) {
    sliced.push_back(random.Integer(1, size));
    const int64_t start = random.Integer(0, size - sliced.back());
    ranges.push_back({start, start + sliced.back()});
  }
  auto op = RandomOp(random.Integer(0, 4), sliced, random);
  op.first = [=](Builder& b, Instruction* x) { return op.first(b, b.Slice(x, ranges)); };
  return op;
}

TEST(Halo, RandomOpsMatchOneDevice) {
  Random random(2026);
  for (int trial = 0; trial < 700 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const int64_t devices = Dims{2, 3, 4, 6, 8}[random.Integer(0, 4)];
    Dims sizes(random.Integer(1, 2));
    for (int64_t& size : sizes) size = trial % 3 == 0 ? 2 * devices : random.Integer(1, 13);
    const auto [build, rank] =
        trial % 7 == 6 ? RandomOpOnSlice(sizes, random) : RandomOp(trial % 7, sizes, random);
    const MeshPtr mesh = RandomMesh(devices, devices, trial % 4 == 0, random);
    const Sharding from = RandomSharding(mesh, sizes.size(), trial % 5 == 1, random);
    const MeshPtr other = trial % 10 == 0 ? RandomMesh(devices, devices, true, random) : mesh;
    Sharding to = RandomSharding(other, rank, trial % 10 < 2, random);
    if (random.Integer(0, 2) == 0) {
      to = from;
      to.dims.resize(rank);
    }
    CheckMove(sizes, from, to, build);
  }
}

}  // namespace
}  // namespace meshloom
