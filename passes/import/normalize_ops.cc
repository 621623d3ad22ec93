#include "passes/import/normalize_ops.h"

#include <utility>

#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

bool BroadcastScalarOperands(Builder& builder, Instruction& op) {
  bool changed = false;
  for (size_t i = 0; i < op.operands().size(); ++i) {
    if (op.operand(i)->dims() == op.dims()) continue;
    op.SetOperand(i, builder.Broadcast(op.operand(i), op.dims()));
    changed = true;
  }
  return changed;
}

bool StackAllToAll(Builder& builder, Instruction& op) {
  CollectiveAttrs attrs = op.as<CollectiveAttrs>();
  if (!attrs.dimensions.empty()) return false;
  attrs.dimensions = {0};
  const Dims& sizes = op.operand(0)->dims();
  Instructions parts;
  for (Instruction* part : op.operands())
    parts.push_back(builder.Reshape(part, Concat({1}, sizes)));
  Instruction* exchanged =
      builder.Add(Opcode::kAllToAll, {builder.Concatenate(parts, 0)}, std::move(attrs));
  for (size_t i = 0; i < parts.size(); ++i) {
    parts[i] = builder.Reshape(builder.SliceInDim(exchanged, 0, i, i + 1), sizes);
  }
  op.ReplaceWith(builder.Tuple(parts));
  op.parent().Remove(&op);
  return true;
}

// True takes the first branch, and converts to 1.
bool IndexBranches(Builder& builder, Instruction& op) {
  if (op.operand(0)->type() != ElementType::kPred) return false;
  op.SetOperands({builder.Convert(op.operand(0), ElementType::kS32), op.operand(2), op.operand(1)});
  std::swap(op.called[0], op.called[1]);
  return true;
}

// Makes `op` give `type`, which is then converted to what its users expect.
void RoundAfter(Instruction& op, ElementType type) {
  op.ReplaceWith(op.parent().Add(Opcode::kConvert, op.shape, {&op}));
  op.users()[0]->origin = op.origin;
  op.shape = op.shape.WithType(type);
}

bool LacksZero(ElementType type) { return !FormatOf(type).has_zero(); }

// Converts the operands that `is_narrow` to `wide`. Such a result is made in f32.
bool ComputeWider(Builder& builder, Instruction& op, bool (*is_narrow)(ElementType),
                  ElementType wide) {
  const int first_new_id = op.parent().id_bound();
  for (size_t i = 0; i < op.operands().size(); ++i) {
    if (is_narrow(op.operand(i)->type())) op.SetOperand(i, builder.Convert(op.operand(i), wide));
  }
  if (is_narrow(op.type())) RoundAfter(op, ElementType::kF32);
  return op.parent().id_bound() > first_new_id;
}

bool GiveAlgorithmItsTypes(Builder& builder, Instruction& op, const DotAlgorithmInfo& algorithm) {
  if (!IsFloat(op.type())) return false;
  const int first_new_id = op.parent().id_bound();
  for (int side : {0, 1}) {
    Instruction* x = op.operand(side);
    op.SetOperand(side, builder.Convert(x, algorithm.operands.value_or(x->type())));
  }
  if (algorithm.sum && IsNarrowFloat(*algorithm.sum) && op.type() != algorithm.sum) {
    RoundAfter(op, *algorithm.sum);
  }
  return op.parent().id_bound() > first_new_id;
}

bool Normalize(Builder& builder, Instruction& op) {
  if (op.is(Opcode::kSelect)) return BroadcastScalarOperands(builder, op);
  if (Has(op, kElementwise) && !op.is(Opcode::kConvert)) {
    // Rewrites take a zero for granted, as the identity of a sum or as padding.
    const bool widened = ComputeWider(builder, op, LacksZero, ElementType::kF32);
    return (op.is(Opcode::kClamp) && BroadcastScalarOperands(builder, op)) || widened;
  }
  if (const DotPrecision* precision = PrecisionOf(op)) {
    const bool widened = ComputeWider(builder, op, IsRareFloat8, ElementType::kBF16);
    return GiveAlgorithmItsTypes(builder, op, precision->info()) || widened;
  }
  if (op.is(Opcode::kAllToAll)) return StackAllToAll(builder, op);
  return op.is(Opcode::kConditional) && IndexBranches(builder, op);
}

}  // namespace

absl::StatusOr<bool> NormalizeOps(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.PostOrder()) {
    for (Instruction* op : computation->PostOrder()) {
      Builder builder(*op);
      changed |= Normalize(builder, *op);
      MESHLOOM_TRY(builder.status());
    }
  }
  return changed;
}

}  // namespace meshloom
