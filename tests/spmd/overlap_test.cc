// Random dots next to collectives, through every form that windowing gives them.

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/evaluator/evaluator.h"
#include "ir/text/printer.h"
#include "ir/verifier.h"
#include "spmd/overlap/unroll_rings.h"
#include "spmd/overlap/window_einsums.h"
#include "spmd/overlap/windowed_einsum_handler.h"
#include "tests/spmd/sharding_samples.h"

namespace meshloom {
namespace {

// A per-device program on integers, so that any order of summing gives the same result. Each
// device has arguments and results of its own.
class RandomSite {
 public:
  RandomSite(Opcode collective, Random& random)
      : random_(random),
        ring_(random.Integer(2, 5)),
        mesh_(RandomMesh(2 * ring_, 2 * ring_, /*shuffled=*/true, random)),
        builder_(*module_.AddComputation("main")),
        lanes_(random.Integer(1, 2) * random.Integer(1, 2)) {
    module_.num_partitions = 2 * ring_;
    module_.set_entry(&builder_.computation());
    module_.partitioned.emplace();
    const DeviceGroups groups =
        Mesh{{{"x", 2}, {"y", ring_}}, mesh_->devices}.GroupsAlong({{1, 1, ring_}});
    const bool arrives =
        collective == Opcode::kAllGather || (collective == Opcode::kAllToAll && Flip());
    Dims sizes = {random.Integer(1, 10), random.Integer(1, 3), 2};
    const int64_t dim = random.Integer(0, 2);
    sizes[dim] = ring_ * lanes_ * random.Integer(1, 2);
    Instructions results = arrives ? AfterCollective(collective, sizes, dim, groups)
                                   : Instructions{BeforeCollective(collective, sizes, dim, groups)};
    for (const Instruction* result : results)
      module_.partitioned->results.push_back(Spec(result->shape));
    builder_.computation().set_root(builder_.Tuple(results));
    EXPECT_EQ(builder_.status(), absl::OkStatus());
  }

  Module& module() { return module_; }

 private:
  bool Flip() { return random_.Integer(0, 1) == 0; }

  ArraySpec Spec(const Shape& local) const {
    Sharding sharding{.mesh = mesh_, .dims = std::vector<DimSharding>(local.rank())};
    sharding.dims[0].axes = MeshAxes(*mesh_);
    return {"x", local.WithDim(0, 2 * ring_ * local.dim(0)), std::make_shared<Sharding>(sharding)};
  }

  Instruction* Argument(const Dims& sizes) {
    module_.partitioned->arguments.push_back(Spec({ElementType::kS32, sizes}));
    return builder_.Parameter({ElementType::kS32, sizes});
  }

  Instruction* Dot(Instruction* lhs, Instruction* rhs, const DotAttrs& attrs) {
    Instruction* dot = builder_.Dot(lhs, rhs, attrs, ElementType::kS32);
    const bool both_ways = lanes_ % 2 == 0 && Flip();
    using enum RingDescriptor::Direction;
    dot->hints = {.ring_direction = both_ways ? kBidirectional : kForward,
                  .ring_chunks = both_ways ? lanes_ / 2 : lanes_};
    return dot;
  }

  // Some of: trimmed, scaled, transposed, and with two dimensions merged.
  Instruction* Disguised(Instruction* x, int64_t dim) {
    const bool trimmed = random_.Integer(0, 2) == 0;
    if (trimmed) x = builder_.SliceInDim(x, dim, 0, random_.Integer(2, x->dims()[dim]));
    if (Flip()) x = builder_.Binary(Opcode::kMultiply, x, builder_.Index(3));
    if (Flip()) x = builder_.Transpose(x, {2, 0, 1});
    return trimmed || Flip() ? x : builder_.Reshape(x, {x->dims()[0] * x->dims()[1], x->dims()[2]});
  }

  Instructions AfterCollective(Opcode collective, Dims sizes, int64_t dim,
                               const DeviceGroups& groups) {
    if (collective == Opcode::kAllGather) sizes[dim] /= ring_;
    Instruction* whole = collective == Opcode::kAllGather
                             ? builder_.AllGather(Argument(sizes), dim, groups)
                             : builder_.AllToAll(Argument(sizes), dim, groups);
    Instructions results = Flip() ? Instructions{whole} : Instructions();
    for (int64_t dots = random_.Integer(1, 3); dots > 0; --dots) {
      Instruction* x = Disguised(whole, dim);
      Dims paired = Sequence(0, x->shape.rank());
      Shuffle(paired, random_);
      paired.resize(random_.Integer(1, 2));
      Instruction* other = Argument(Concat(Pick(x->dims(), paired), {2}));
      DotAttrs attrs{.lhs_contracting = {paired[0]}, .rhs_contracting = {0}};
      if (paired.size() == 2) attrs = {{paired[1]}, {paired[0]}, {1}, {0}};
      const DotAttrs mirrored{attrs.rhs_batch, attrs.rhs_contracting, attrs.lhs_batch,
                              attrs.lhs_contracting};
      results.push_back(Flip() ? Dot(x, other, attrs) : Dot(other, x, mirrored));
    }
    return results;
  }

  Instruction* BeforeCollective(Opcode collective, Dims sizes, int64_t dim,
                                const DeviceGroups& groups) {
    const int64_t padding = Flip() ? random_.Integer(0, sizes[dim] - 2) : 0;
    sizes[dim] -= padding;
    auto product = [&] {
      Instruction* lhs = Argument({sizes[2], 3, sizes[0]});
      Instruction* rhs = Argument({sizes[2], 3, sizes[1]});
      return builder_.Transpose(Dot(lhs, rhs, {{0}, {1}, {0}, {1}}), {1, 2, 0});
    };
    Instruction* x = product();
    if (Flip()) x = builder_.Binary(Opcode::kSubtract, x, product());
    if (Flip()) x = builder_.Binary(Opcode::kAdd, x, Argument(sizes));
    x = builder_.PadInDim(x, builder_.Index(5), dim, 0, padding);
    if (collective == Opcode::kAllToAll) return builder_.AllToAll(x, dim, groups);
    Computation* combiner = builder_.Combiner(Flip() ? Opcode::kAdd : Opcode::kMaximum, x->type());
    if (collective == Opcode::kReduceScatter)
      return builder_.ReduceScatter(x, combiner, dim, groups);
    for (Instruction* op : builder_.computation().PostOrder()) op->hints = {};
    return builder_.AllReduce(x, combiner, groups);
  }

  Random& random_;
  int64_t ring_;
  MeshPtr mesh_;
  Module module_;
  Builder builder_;
  int64_t lanes_;
};

// Of the collectives that something reads.
int64_t LiveBytes(const Module& module) {
  Instructions order = module.entry()->PostOrder();
  std::ranges::reverse(order);
  for (Instruction* op : order) {
    if (op->users().empty() && !op->is_root() && !op->is(Opcode::kParameter))
      op->parent().Remove(op);
  }
  return SentBy(module).bytes;
}

TEST(Overlap, RandomSitesKeepTheirValuesAndBytes) {
  const Target target = *LoadTarget("h100");
  const CompileOptions options{.collective_matmul = CollectiveMatmul::kAlways};
  Random random(2026);
  for (int trial = 0; trial < 120 && !HasFailure(); ++trial) {
    constexpr Opcode kCollectives[] = {Opcode::kAllGather, Opcode::kAllGather, Opcode::kAllToAll,
                                       Opcode::kReduceScatter, Opcode::kAllReduce};
    RandomSite site(kCollectives[trial % 5], random);
    Module& module = site.module();
    SCOPED_TRACE(Print(module));
    std::vector<Literal> arguments;
    for (const ArraySpec& spec : module.partitioned->arguments) {
      arguments.push_back(IntegerLiteral(spec.shape, -99, 99, random));
    }
    const absl::StatusOr<std::vector<Literal>> expected = Evaluate(module, arguments);
    ASSERT_EQ(expected.status(), absl::OkStatus());
    const int64_t bytes = LiveBytes(module);

    Remarks remarks;
    PassContext context{target, options, remarks};
    for (PassFunction* pass : {WindowEinsums, HandleWindowedEinsums, UnrollRings}) {
      ASSERT_EQ(pass(module, context).status(), absl::OkStatus());
      ASSERT_EQ(Verify(module), absl::OkStatus());
      ASSERT_TRUE(Evaluate(module, arguments) == expected) << Print(module);
    }
    EXPECT_EQ(std::ranges::count(remarks, Remark::Kind::kApplied, &Remark::kind), 1);
    // Each piece of an all-reduce rounds its bytes down.
    const int64_t saved = bytes - LiveBytes(module);
    EXPECT_TRUE(saved >= 0 && saved <= (trial % 5 == 4 ? 16 : 0)) << saved;
    EXPECT_EQ(SentBy(module).collectives.find("all-gather"), std::string::npos);
  }
}

}  // namespace
}  // namespace meshloom
