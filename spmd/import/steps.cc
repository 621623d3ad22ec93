#include "spmd/import/steps.h"

#include <memory>
#include <utility>

#include "ir/ops/op_table.h"
#include "spmd/axes.h"

namespace meshloom {
namespace {

absl::Status CheckRegionEdge(const Shape& whole, const Shape& local, const Sharding& global,
                             const Dims& manual_axes) {
  if (!whole.is_array() || whole.type() != local.type() || whole.rank() != local.rank() ||
      whole.rank() != global.dims.size()) {
    return BadInput(local.ToString(), " cannot be a shard of ", whole.ToString(), " under ",
                    ShardingText(global));
  }
  for (int64_t dim = 0; dim < whole.rank(); ++dim) {
    int64_t tiles = 1;
    bool automatic_seen = false;
    for (const AxisRef& ref : MergeAxes(global.dims[dim].axes)) {
      const bool manual = Contains(manual_axes, ref.axis);
      if (manual && automatic_seen) {
        return BadInput("manual axes must come before the others in dimension ", dim);
      }
      automatic_seen = !manual;
      if (manual) tiles *= ref.size;
    }
    if (whole.dim(dim) % tiles != 0 || whole.dim(dim) / tiles != local.dim(dim)) {
      return BadInput("dimension ", dim, " of ", whole.ToString(), ", split ", tiles,
                      " ways, does not give ", local.ToString());
    }
  }
  return absl::OkStatus();
}

}  // namespace

Instructions AllInstructions(const Module& module) {
  Instructions all;
  for (const Computation* computation : module.PostOrder()) {
    const Instructions order = computation->PostOrder();
    all.insert(all.end(), order.begin(), order.end());
  }
  return all;
}

bool IsCustomCall(const Instruction& op, absl::string_view target) {
  return op.is(Opcode::kCustomCall) && op.as<CustomCallAttrs>().target == target;
}

absl::StatusOr<Instruction*> AddRegionEdge(Opcode opcode, const Instruction& call,
                                           Instruction* operand, const Shape& shape,
                                           Sharding global, Dims manual_axes) {
  const bool enters = opcode == Opcode::kToLocal;
  MESHLOOM_TRY(call.Error(CheckRegionEdge(enters ? operand->shape : shape,
                                          enters ? shape : operand->shape, global, manual_axes)));
  Instruction* edge =
      call.parent().Add(opcode, shape, {operand}, ManualAttrs{.axes = std::move(manual_axes)});
  edge->name = call.name;
  edge->origin = call.origin;
  edge->shardings = {std::make_shared<Sharding>(std::move(global))};
  return edge;
}

void MarkVarying(Instruction* op, const MeshPtr& mesh, const Axes& manual) {
  if (!op->shape.is_array() || !(Has(*op, kCollective) || Has(*op, kDeviceDependent))) return;
  Instruction* mark = op->parent().Add(Opcode::kShardingConstraint, op->shape, {op});
  mark->origin = op->origin;
  mark->shardings = {std::make_shared<Sharding>(
      Sharding{.mesh = mesh,
               .dims = std::vector<DimSharding>(op->shape.rank(), {.open = true}),
               .manual = manual})};
  op->ReplaceWith(mark);
}

}  // namespace meshloom
