#include "spmd/partition/partition_op.h"

#include <algorithm>
#include <string>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/ops/factors.h"
#include "ir/ops/op_table.h"
#include "spmd/axes.h"
#include "spmd/halo.h"
#include "spmd/partition/handlers.h"

namespace meshloom {
namespace {

Instruction* PartitionIota(const ShardedOp& sharded) {
  const int64_t dim = sharded.op.as<IotaAttrs>().dimension;
  const Sharding& sharding = sharded.results[0];
  if (sharding.TileCount(dim) == 1) return sharded.Clone({});
  Builder& builder = sharded.builder;
  Instruction* index = builder.Iota(sharded.LocalShape().WithType(ElementType::kS32), dim);
  Instruction* offset = ShardOffset(builder, sharded.op.shape, sharding, dim);
  return builder.Convert(builder.Binary(Opcode::kAdd, index, offset), sharded.op.type());
}

// Describes a local array as one that the devices along `axes` share, and the others do not.
Sharding SharedAlong(const MeshPtr& mesh, const Axes& axes, int64_t rank) {
  return {.mesh = mesh,
          .dims = std::vector<DimSharding>(rank),
          .manual = Subtract(MeshAxes(*mesh), axes)};
}

std::string SplitReason(const Instruction& op) {
  const std::string& name = op.origin != nullptr ? op.origin->instruction : op.name;
  return absl::StrCat(Info(op.opcode()).name, " '", name, "' runs along a split dimension");
}

// The mesh of the op's split. Arrays that it leaves whole may not name it.
const MeshPtr& MeshOf(const ShardedOp& sharded) {
  for (const ShardedValue& operand : sharded.operands) {
    if (AxesSize(TilingAxes(operand.sharding)) > 1) return operand.sharding.mesh;
  }
  return sharded.results[0].mesh;
}

}  // namespace

Axes AxesOfDims(const Sharding& sharding, DimSpan dims) {
  Axes axes;
  for (int64_t dim : dims) axes = JoinAxes(axes, sharding.dims[dim].axes);
  return axes;
}

Shape ShardedOp::LocalShape() const {
  if (!op.shape.is_tuple()) return results[0].LocalShape(op.shape);
  std::vector<Shape> shapes;
  for (const Shape& shape : op.shape.elements()) {
    shapes.push_back(results[shapes.size()].LocalShape(shape));
  }
  return Shape::Tuple(std::move(shapes));
}

Instructions ShardedOp::LocalOperands() const {
  Instructions locals;
  for (const ShardedValue& operand : operands) locals.push_back(operand.local);
  return locals;
}

Instruction* ShardedOp::Clone(InstructionSpan local_operands) const {
  return Clone(local_operands, op.attrs);
}

Instruction* ShardedOp::Clone(InstructionSpan local_operands, Attrs attrs) const {
  Instruction* clone = builder.computation().AddClone(op, local_operands);
  clone->shape = LocalShape();
  clone->attrs = std::move(attrs);
  clone->shardings.clear();
  return clone;
}

Instruction* ShardedOp::GatherAlong(Instruction* x, int64_t dim, const Axes& axes) const {
  const Sharding to = SharedAlong(MeshOf(*this), axes, x->shape.rank());
  ShardedValue pieces{x, x->shape.WithDim(dim, x->shape.dim(dim) * AxesSize(axes)), to};
  pieces.sharding.dims[dim].axes = axes;
  return resharder.Reshard(builder, pieces, to, SplitReason(op)).local;
}

Instruction* ShardedOp::CombineAlong(Instruction* x, const Axes& axes,
                                     Computation* combiner) const {
  const Sharding to = SharedAlong(MeshOf(*this), axes, x->shape.rank());
  ShardedValue parts{x, x->shape, to};
  parts.sharding.unreduced = axes;
  return resharder.Reshard(builder, parts, to, SplitReason(op), combiner).local;
}

Instruction* ShardedOp::Identity() const { return builder.Constant(*IdentityOf(*op.called[0])); }

Instruction* PartitionByFactors(const ShardedOp& sharded) {
  const Instruction& op = sharded.op;
  if (Has(op, kElementwise) || Has(op, kControlFlow) || op.is(Opcode::kOptimizationBarrier)) {
    return sharded.Clone(sharded.LocalOperands());
  }
  const ShardingRule rule = RuleOf(op);
  for (size_t i = 0; i < rule.operands.size(); ++i) {
    for (size_t dim = 0; dim < rule.operands[i].size(); ++dim) {
      const int64_t factor = rule.operands[i][dim];
      const bool parallel =
          factor != ShardingRule::kWhole && rule.factors[factor].kind == Factor::Kind::kParallel;
      if (parallel || sharded.operands[i].sharding.TileCount(dim) == 1) continue;
      return sharded.builder.Refuse(InternalError(SplitReason(op), ", and has no handler for that"),
                                    sharded.LocalShape());
    }
  }
  return sharded.Clone(sharded.LocalOperands());
}

Instruction* PartitionOp(const ShardedOp& sharded) {
  switch (sharded.op.opcode()) {
    case Opcode::kAttention:
      return PartitionAttention(sharded);
    case Opcode::kIota:
      return PartitionIota(sharded);
    case Opcode::kDynamicSlice:
      return PartitionDynamicSlice(sharded);
    case Opcode::kDynamicUpdateSlice:
      return PartitionDynamicUpdateSlice(sharded);
    case Opcode::kGather:
      return PartitionGather(sharded);
    case Opcode::kScatter:
      return PartitionScatter(sharded);
    case Opcode::kTake:
      return PartitionTake(sharded);
    case Opcode::kReduce:
      return PartitionReduce(sharded);
    case Opcode::kCumulative:
      return PartitionCumulative(sharded);
    case Opcode::kTopK:
      return PartitionTopK(sharded);
    case Opcode::kCustomCall:  // Its author's rule says what may be split.
      return sharded.Clone(sharded.LocalOperands());
    default:
      return Has(sharded.op, kContraction) ? PartitionContraction(sharded)
                                           : PartitionByFactors(sharded);
  }
}

// Partitions a copy of the op and counts, so that the figure cannot drift from the real thing.
int64_t ExchangedBytes(Resharder& resharder, const Instruction& op,
                       absl::Span<const Sharding> shardings) {
  Module scratch;
  scratch.num_partitions = resharder.device_count();
  Builder whole(*scratch.AddComputation("whole"));
  Builder local(*scratch.AddComputation("local"));
  Instructions stand_ins;
  std::vector<ShardedValue> operands;
  for (const Instruction* operand : op.operands()) {
    const Sharding& sharding = shardings[operands.size()];
    stand_ins.push_back(whole.Parameter(operand->shape));
    operands.push_back(
        {local.Parameter(sharding.LocalShape(operand->shape)), operand->shape, sharding});
  }
  const Instruction& copy = *whole.computation().AddClone(op, stand_ins);
  const absl::Span<const Sharding> results = shardings.subspan(operands.size());
  if (MovesBoundaries(copy)) {
    auto sharding_of = [&](const Instruction& stand_in) {
      return shardings[stand_in.as<ParameterAttrs>().number];
    };
    return MoveBytes(resharder, copy, sharding_of, results[0]);
  }
  PartitionOp({resharder, local, copy, std::move(operands), {results.begin(), results.end()}});
  int64_t bytes = 0;
  for (const Instruction* made : local.computation().PostOrder()) {
    if (Has(*made, kCollective)) bytes += SentBytes(*made);
  }
  if (!op.is(Opcode::kAttention)) return bytes;
  // A ring can take the place of its gathers, and then only half of each shard travels in the open.
  int64_t shards = 0;
  for (const Instruction* shard : local.computation().parameters())
    shards += shard->shape.byte_size();
  return std::min(bytes, shards / 2);
}

Sharding LocalSide(const Instruction& edge) {
  Sharding local = *edge.shardings[0];
  for (int64_t axis : edge.as<ManualAttrs>().axes) {
    local.manual.push_back({static_cast<int>(axis), 1, local.mesh->axes[axis].size});
  }
  std::ranges::sort(local.manual);
  local.manual = MergeAxes(local.manual);
  local.unreduced = Subtract(local.unreduced, local.manual);
  for (DimSharding& dim : local.dims) dim.axes = Subtract(dim.axes, local.manual);
  return local;
}

}  // namespace meshloom
