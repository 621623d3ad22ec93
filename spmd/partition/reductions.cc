// Ops that combine elements along a dimension, which may be split.

#include <algorithm>
#include <optional>

#include "ir/analysis/queries.h"
#include "ir/ops/factors.h"
#include "ir/partial_reduce.h"
#include "spmd/partition/handlers.h"

namespace meshloom {
namespace {

using enum Opcode;

// Both operands, with zeros for their padding along the contraction: zero times NaN is NaN.
Instructions MaskContraction(const ShardedOp& sharded, const DotAttrs& dot) {
  auto mask = [&](const ShardedValue& value, const Dims& dims) {
    auto padded = [&](int64_t dim) { return value.shape.dim(dim) % value.sharding.TileCount(dim); };
    if (std::ranges::none_of(dims, padded)) return value.local;
    Instruction* zero = sharded.builder.Fill(Shape::Scalar(value.shape.type()), 0);
    return MaskPadding(sharded.builder, value, zero, dims);
  };
  return {mask(sharded.operands[0], dot.lhs_contracting),
          mask(sharded.operands[1], dot.rhs_contracting)};
}

// The rows of the device's shard that belong to each of the device's groups.
struct LocalGroups {
  Instruction* sizes;
  Instruction* first_row;
};

LocalGroups FindLocalGroups(Builder& builder, Instruction* all_sizes, Instruction* first_group,
                            int64_t group_count, int64_t padded_group_count,
                            Instruction* row_offset, int64_t row_count) {
  Instruction* zero = builder.Index(0);
  Instruction* sizes = builder.PadInDim(builder.Convert(all_sizes, ElementType::kS32), zero, 0, 0,
                                        padded_group_count - all_sizes->shape.dim(0));
  sizes = builder.Binary(kMaximum, sizes, zero);
  Instruction* ends = builder.Add(kCumulative, {sizes}, CumulativeAttrs{},
                                  {builder.Combiner(kAdd, ElementType::kS32)});
  auto local = [&](Instruction* rows) {
    rows = builder.DynamicSliceInDim(rows, 0, first_group, group_count);
    return builder.Clamp(zero, builder.Binary(kSubtract, rows, row_offset),
                         builder.Index(row_count));
  };
  Instruction* starts = local(builder.Binary(kSubtract, ends, sizes));
  return {.sizes = builder.Binary(kSubtract, local(ends), starts),
          .first_row = builder.Reshape(builder.SliceInDim(starts, 0, 0, 1), {})};
}

// With any combiner. From the last split dimension to the first, each device reduces its shard
// along that one and those after it, and the results line up in the order of the shards.
Instruction* ReduceInOrder(const ShardedOp& sharded, Dims reduced) {
  Builder& builder = sharded.builder;
  const ShardedValue& input = sharded.operands[0];
  Instructions operands = sharded.LocalOperands();
  const absl::Span<Instruction*> arrays = absl::MakeSpan(operands).first(sharded.results.size());
  std::ranges::sort(reduced);
  for (size_t i = reduced.size(); i-- > 0;) {
    const int64_t dim = reduced[i];
    if (input.sharding.TileCount(dim) == 1) continue;
    const Dims along(reduced.begin() + i, reduced.end());
    Dims kept = arrays[0]->dims();
    for (const int64_t each : along) kept[each] = 1;
    const ShardedValue everywhere = {
        builder.FillInteger(arrays[0]->shape.WithType(ElementType::kPred), 1), input.shape,
        input.sharding};
    Instruction* present = MaskPadding(
        builder, everywhere, builder.FillInteger(Shape::Scalar(ElementType::kPred), 0), {dim});
    const Instructions parts =
        ReducePresent(builder, arrays, present, along, *sharded.op.called[0]);
    const int64_t occupied = CeilDiv(input.shape.dim(dim), input.local->shape.dim(dim));
    for (size_t k = 0; k < arrays.size(); ++k) {
      Instruction* all =
          sharded.GatherAlong(builder.Reshape(parts[k], kept), dim, input.sharding.dims[dim].axes);
      arrays[k] = builder.SliceInDim(all, dim, 0, occupied);
    }
  }
  return sharded.Clone(operands);
}

// A device multiplies only the rows of its own groups, which it first moves to the front.
Instruction* PartitionRaggedDot(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const auto& attrs = sharded.op.as<RaggedDotAttrs>();
  const ShardedValue& lhs = sharded.operands[0];
  Instructions operands = MaskContraction(sharded, attrs.dot);
  operands.push_back(sharded.operands[2].local);
  const ShardingRule rule = RuleOf(sharded.op);
  const int64_t row_dim = attrs.lhs_ragged[0];
  if (rule.operands[0][row_dim] == ShardingRule::kWhole) return sharded.Clone(operands);

  const bool contracts = attrs.contracts();
  const Sharding& grouped = contracts ? sharded.results[0] : sharded.operands[1].sharding;
  const Axes& group_axes = grouped.dims[contracts ? 0 : attrs.rhs_group[0]].axes;
  const int64_t group_tiles = AxesSize(group_axes);
  if (group_tiles == 1 && lhs.sharding.TileCount(row_dim) == 1) return sharded.Clone(operands);

  const int64_t groups = CeilDiv(operands[2]->shape.dim(0), group_tiles);
  const int64_t rows = lhs.local->shape.dim(row_dim);
  const LocalGroups local = FindLocalGroups(
      builder, operands[2], AxisIndex(builder, *grouped.mesh, group_axes, groups), groups,
      groups * group_tiles, ShardOffset(builder, lhs.shape, lhs.sharding, row_dim), rows);
  operands[2] = local.sizes;
  if (group_tiles == 1) return sharded.Clone(operands);

  auto dim_of_rows = [&](const Dims& factors) {
    return std::ranges::find(factors, rule.operands[0][row_dim]) - factors.begin();
  };
  for (int i = 0; i < (contracts ? 2 : 1); ++i) {
    operands[i] = Shift(builder, operands[i], dim_of_rows(rule.operands[i]), local.first_row, rows);
  }
  Instruction* product = sharded.Clone(operands);
  if (contracts) return product;
  return Shift(builder, product, dim_of_rows(rule.results[0]),
               builder.Unary(kNegate, local.first_row), rows);
}

}  // namespace

Instruction* PartitionContraction(const ShardedOp& sharded) {
  if (sharded.op.is(kRaggedDot)) return PartitionRaggedDot(sharded);
  if (!sharded.op.is(kDot)) return PartitionByFactors(sharded);
  return sharded.Clone(MaskContraction(sharded, sharded.op.as<DotAttrs>()));
}

Instruction* PartitionReduce(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const Instruction& op = sharded.op;
  const ShardedValue& input = sharded.operands[0];
  const Dims& reduced = op.as<DimensionsAttrs>().dimensions;
  const Axes axes = AxesOfDims(input.sharding, reduced);
  const Axes& unreduced = sharded.results[0].unreduced;
  if (axes.empty() && unreduced.empty()) return sharded.Clone(sharded.LocalOperands());

  const std::optional<Opcode> combiner = MonoidOf(op);
  if (!combiner) return ReduceInOrder(sharded, reduced);

  Instruction* identity = sharded.Identity();
  Instruction* result = sharded.Clone({MaskPadding(builder, input, identity, reduced), identity});
  if (unreduced.empty()) result = sharded.CombineAlong(result, axes, op.called[0]);
  if (IsSplatOf(*op.operand(1), SplatValue(*identity)->GetDouble(0))) return result;
  Instruction* init = OnFirstDevice(builder, sharded.operands[1].local, identity,
                                    *sharded.results[0].mesh, unreduced);
  return builder.Binary(*combiner, result, init);
}

// Each device scans its shard, then folds in the totals of the shards before it.
Instruction* PartitionCumulative(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const auto& attrs = sharded.op.as<CumulativeAttrs>();
  const int64_t dim = attrs.dimension;
  const ShardedValue& input = sharded.operands[0];
  const Axes& axes = input.sharding.dims[dim].axes;
  if (axes.empty() || input.shape.dim(dim) == 0) return sharded.Clone(sharded.LocalOperands());

  Instruction* identity = sharded.Identity();
  Instruction* scan = sharded.Clone({MaskPadding(builder, input, identity, {dim})});
  const int64_t last = attrs.reverse ? 0 : scan->shape.dim(dim) - 1;
  Instruction* totals =
      sharded.GatherAlong(builder.SliceInDim(scan, dim, last, last + 1), dim, axes);
  Instruction* earlier =
      builder.Compare(attrs.reverse ? Comparison::kGt : Comparison::kLt,
                      builder.Iota(totals->shape.WithType(ElementType::kS32), dim),
                      AxisIndex(builder, *input.sharding.mesh, axes));
  Instruction* carry = builder.Reduce(builder.Select(earlier, totals, identity), identity, {dim},
                                      sharded.op.called[0]);
  carry = builder.Broadcast(carry, scan->dims(), Complement(scan->shape.rank(), {dim}));
  return builder.Binary(*MonoidOf(sharded.op), carry, scan);
}

// The best of each shard's best. Shards are gathered in order, so ties still go to the first.
Instruction* PartitionTopK(const ShardedOp& sharded) {
  Builder& builder = sharded.builder;
  const ShardedValue& input = sharded.operands[0];
  const int64_t dim = input.shape.rank() - 1;
  const Axes& axes = input.sharding.dims[dim].axes;
  if (axes.empty()) return sharded.Clone(sharded.LocalOperands());

  TopKAttrs attrs = sharded.op.as<TopKAttrs>();
  attrs.k = std::min(attrs.k, input.local->shape.dim(dim));
  Instruction* local = builder.Add(kTopK, {input.local}, attrs);
  Instruction* indices = builder.Binary(kAdd, builder.Element(local, 1),
                                        ShardOffset(builder, input.shape, input.sharding, dim));
  Instruction* best = sharded.Clone({sharded.GatherAlong(builder.Element(local, 0), dim, axes)});
  const GatherAttrs along_last_dim{.collapsed_slice_dims = {dim},
                                   .start_index_map = {dim},
                                   .operand_batching_dims = Sequence(0, dim),
                                   .start_indices_batching_dims = Sequence(0, dim),
                                   .index_vector_dim = dim + 1,
                                   .slice_sizes = Dims(dim + 1, 1)};
  Instruction* chosen = builder.Add(
      kGather, {sharded.GatherAlong(indices, dim, axes), builder.Element(best, 1)}, along_last_dim);
  return builder.Tuple({builder.Element(best, 0), chosen});
}

}  // namespace meshloom
