#include <algorithm>

#include "codegen/kernels/reciprocals.h"
#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

// The op that says most about the kernel.
std::string KernelName(const Computation& body) {
  const Instruction* named = OutputsOf(body)[0];
  for (const Instruction* op : body.PostOrder()) {
    if (op->is(Opcode::kReduce) || (Has(*op, kExpensive) && !named->is(Opcode::kReduce)))
      named = op;
  }
  std::string name = Info(named->opcode()).name;
  std::ranges::replace(name, '-', '_');
  return name;
}

int64_t MultiplyAdds(const Computation& body) {
  int64_t count = 0;
  for (const Instruction* op : body.PostOrder()) {
    const bool of_terms = op->origin != nullptr && op->origin->multiplies_terms;
    if (of_terms && Has(*op, kCommutative)) count += op->shape.element_count();
  }
  return count;
}

std::vector<KernelOperand> KernelOperands(Frame& frame, const Instruction& fusion) {
  std::vector<KernelOperand> operands;
  for (const Instruction* operand : fusion.operands())
    operands.push_back(OperandFor(frame, *operand));
  return operands;
}

// Moves a result from its new temporary onto an input that dies here. That keeps the arena small
// and the memory warm.
void ReuseAnInput(Frame& frame, KernelDraft& draft, size_t output, size_t outputs,
                  absl::Span<const View> busy) {
  const View fresh = draft.views[output];
  for (size_t input = outputs; input < draft.views.size(); ++input) {
    const View& spare = draft.views[input];
    if (spare.type != fresh.type || spare.byte_size() != fresh.byte_size() ||
        MayOverlapAny(spare, busy) ||
        MayOverlapAny(spare, absl::MakeSpan(draft.views).first(outputs)) || !frame.IsSpare(spare)) {
      continue;
    }
    draft.views[output].buffer = spare.buffer;
    if (TryInPlace(draft, output)) return;
    draft.views[output] = fresh;
  }
}

absl::StatusOr<KernelDraft> DraftUpdate(Frame& frame, const Instruction& fusion) {
  const Computation& body = *fusion.called[0];
  const Instruction& array = *body.root()->operand(0);
  const Instruction& old = *UpdatedInput(fusion, 0);
  // The kernel must not read what it overwrites.
  ClearForUpdate(frame, old, fusion);
  const std::vector<KernelOperand> operands = KernelOperands(frame, fusion);
  std::vector<View> busy;
  for (const Instruction* parameter : body.parameters()) {
    const auto* view = std::get_if<View>(&operands[parameter->as<ParameterAttrs>().number]);
    if (view && (parameter != &array || array.users().size() > 1)) busy.push_back(*view);
  }
  const View updated = TakeOverToUpdate(frame, old, fusion, busy);
  frame.Define(fusion, updated);
  if (body.root()->operand(1)->shape.element_count() == 0) return KernelDraft{};
  return EmitFusion(body, operands, {updated});
}

}  // namespace

KernelOperand OperandFor(Frame& frame, const Instruction& value) {
  if (frame.host().Contains(value)) return frame.ExprOf(value);
  return frame.ViewOf(value);
}

absl::StatusOr<KernelDraft> DraftKernel(Frame& frame, const Instruction& fusion,
                                        std::vector<View> busy, const MatrixWalk* walk) {
  const std::vector<KernelOperand> operands = KernelOperands(frame, fusion);
  const std::vector<const Instruction*> results = ResultValues(fusion);
  const std::vector<Shape> shapes = fusion.shape.Leaves();
  const std::vector<View> off_limits = busy;
  std::vector<View> outputs;
  std::vector<bool> at_home;
  for (size_t i = 0; i < results.size(); ++i) {
    at_home.push_back(false);
    outputs.push_back(Place(frame, results[i], shapes[i], busy,
                            [&](const View& /*home*/) { return at_home[i] = true; }));
  }

  KernelDraft draft;
  for (bool settled = false; !settled;) {
    MESHLOOM_ASSIGN(draft, EmitFusion(*fusion.called[0], operands, outputs, walk));
    settled = true;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!at_home[i] || TryInPlace(draft, i)) continue;
      outputs[i] = frame.builder().NewTemporary(shapes[i], results[i]->name);
      settled = at_home[i] = false;
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!at_home[i]) ReuseAnInput(frame, draft, i, outputs.size(), off_limits);
  }
  frame.DefineResults(fusion, absl::MakeSpan(draft.views).first(outputs.size()));
  return draft;
}

absl::Status LowerLoopFusion(Frame& frame, const Instruction& fusion) {
  MESHLOOM_ASSIGN(KernelDraft draft, UpdatedInput(fusion, 0) != nullptr
                                         ? DraftUpdate(frame, fusion)
                                         : DraftKernel(frame, fusion, {}, nullptr));
  if (draft.program.stores.empty()) return absl::OkStatus();
  const Computation& body = *fusion.called[0];
  if (frame.lowering().context.target.capabilities().divides_slowly) ShareReciprocals(draft);
  Launch launch = frame.builder().TileLaunch(std::move(draft), KernelName(body));
  launch.flops = 2.0 * MultiplyAdds(body);
  frame.builder().Emit(std::move(launch));
  return absl::OkStatus();
}

}  // namespace meshloom
