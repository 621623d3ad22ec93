#include "ir/analysis/dataflow.h"

#include "ir/analysis/loops.h"

namespace meshloom {

Instructions InputsOf(const Instruction& op) {
  Instructions inputs;
  if (op.is(Opcode::kTuple) || op.is(Opcode::kGetTupleElement)) return inputs;
  for (Instruction* operand : op.operands()) {
    if (operand->is(Opcode::kTuple)) {
      inputs.insert(inputs.end(), operand->operands().begin(), operand->operands().end());
    } else {
      inputs.push_back(operand);
    }
  }
  return inputs;
}

std::vector<const Instruction*> ResultValues(const Instruction& op) {
  if (!op.shape.is_tuple()) return {&op};
  std::vector<const Instruction*> values(op.shape.elements().size());
  for (const Instruction* user : op.users()) {
    if (user->is(Opcode::kGetTupleElement)) values[user->as<TupleIndexAttrs>().index] = user;
  }
  return values;
}

Instruction* UpdatedInput(const Instruction& op, int64_t result) {
  switch (op.opcode()) {
    case Opcode::kDynamicUpdateSlice:
    case Opcode::kScatter:
      return op.operand(result);
    case Opcode::kRaggedAllToAll:
      return op.operand(1);
    case Opcode::kWhile:
      return IsLoopInvariant(op, result) ? nullptr : op.operand(0)->operand(result);
    case Opcode::kConditional: {
      const Instructions inputs = HandedOn(op, result);
      return inputs.empty() ? nullptr : inputs[0];
    }
    case Opcode::kFusion: {
      const Instruction& root = *op.called[0]->root();
      if (!root.is(Opcode::kDynamicUpdateSlice)) return nullptr;
      return op.operand(root.operand(0)->as<ParameterAttrs>().number);
    }
    default:
      return nullptr;
  }
}

Instruction* UpdatedBy(const Instruction& value) {
  if (!value.is(Opcode::kGetTupleElement)) return UpdatedInput(value, 0);
  return UpdatedInput(*value.operand(0), value.as<TupleIndexAttrs>().index);
}

Instructions HandedOn(const Instruction& conditional, int64_t result) {
  Instructions inputs;
  for (size_t branch = 0; branch < conditional.called.size(); ++branch) {
    const Instruction* returned = conditional.called[branch]->root()->operand(result);
    const Instruction* first = returned;
    while (const Instruction* old = UpdatedBy(*first)) first = old;
    if (const std::optional<int64_t> index = StateIndex(*first)) {
      inputs.insert(first == returned ? inputs.end() : inputs.begin(),
                    conditional.operand(1 + branch)->operand(*index));
    }
  }
  return inputs;
}

Instructions OutputsOf(const Computation& body) {
  return body.root()->is(Opcode::kTuple) ? body.root()->operands() : Instructions{body.root()};
}

bool IsFusion(const Instruction& op, FusionKind kind) {
  return op.is(Opcode::kFusion) && op.as<FusionAttrs>().kind == kind;
}

}  // namespace meshloom
