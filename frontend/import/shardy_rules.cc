// Shardy's ops become the custom calls that stand for them in HLO.

#include <string>
#include <utility>

#include "frontend/import/op_import.h"
#include "ir/ops/shape_rules/rules.h"
#include "ir/rewrite.h"

namespace meshloom::mlir {
namespace {

Instruction* Constraint(OpImport& op) {
  Instruction* constraint = AddConstraint(op.b, op.operands[0]);
  constraint->frontend_attributes.emplace_back("xla.sdy.sharding", op.Text("sharding"));
  return constraint;
}

Instruction* Group(OpImport& op) {
  Instruction* call =
      op.Emit(Opcode::kCustomCall,
              CustomCallAttrs{.target = "xla.sdy.ShardingGroup", .has_side_effect = true});
  call->hints.sharding_group = op.Integer("group_id");
  return call;
}

Instruction* PropagationBarrier(OpImport& op) {
  const Attribute* direction = op.Optional("allowed_direction");
  const bool is_number = direction != nullptr && direction->kind == Attribute::Kind::kInteger;
  Instruction* barrier = AddConstraint(op.b, op.operands[0]);
  barrier->hints.allowed_directions =
      is_number
          ? direction->integer & (kForwardAllowed | kBackwardAllowed)
          : op.PositionOf(direction, "allowed_direction", {"NONE", "FORWARD", "BACKWARD", "BOTH"});
  return barrier;
}

Instruction* ManualComputation(OpImport& op) {
  const absl::string_view axes = op.Text("manual_axes"), ins = op.Text("in_shardings"),
                          outs = op.Text("out_shardings");
  Computation* body = op.RegionAsFunction(0);
  if (body == nullptr) return nullptr;
  const auto edge = [&](const char* target, const char* key, absl::string_view shardings,
                        const Shape& shape, InstructionSpan arrays) {
    Instruction* call =
        op.Emit(Opcode::kCustomCall, shape, arrays, CustomCallAttrs{.target = target});
    call->frontend_attributes = {{key, std::string(shardings)},
                                 {"xla.sdy.manual_axes", std::string(axes)}};
    return call;
  };
  Instructions locals;
  if (!op.operands.empty()) {
    const Shape shape = shape_rules::OneOrTuple(shape_rules::ShapesOf(body->parameters()));
    locals = ResultsOf(
        op.b, edge("xla.sdy.GlobalToLocalShape", "xla.sdy.in_shardings", ins, shape, op.operands));
  }
  Instruction* call = op.Emit(Opcode::kCall, body->root()->shape, locals, {}, {body});
  if (op.source.result_count == 0) return call;
  return edge("xla.sdy.LocalToGlobalShape", "xla.sdy.out_shardings", outs, op.shape,
              ResultsOf(op.b, call));
}

// Its shardings only record what propagation found.
Instruction* NamedComputation(OpImport& op) {
  op.IgnoreOtherAttributes();
  return op.Emit(Opcode::kCall, {}, {op.RegionAsFunction(0)});
}

constexpr OpRule kShardyRules[] = {
    {"sdy.manual_computation", ManualComputation, 0},
    {"sdy.named_computation", NamedComputation, 0},
    {"sdy.propagation_barrier", PropagationBarrier},
    {"sdy.reshard", Constraint},
    {"sdy.sharding_constraint", Constraint},
    {"sdy.sharding_group", Group},
};

}  // namespace

absl::Span<const OpRule> ShardyRules() { return kShardyRules; }

}  // namespace meshloom::mlir
