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

const Instruction* UpdatedInput(const Instruction& op, int64_t result) {
  switch (op.opcode()) {
    case Opcode::kDynamicUpdateSlice:
    case Opcode::kScatter:
      return op.operand(result);
    case Opcode::kRaggedAllToAll:
      return op.operand(1);
    case Opcode::kWhile:
      return IsLoopInvariant(op, result) ? nullptr : op.operand(0)->operand(result);
    case Opcode::kFusion: {
      const Instruction& root = *op.called[0]->root();
      if (!root.is(Opcode::kDynamicUpdateSlice)) return nullptr;
      return op.operand(root.operand(0)->as<ParameterAttrs>().number);
    }
    default:
      return nullptr;
  }
}

Instructions OutputsOf(const Computation& body) {
  return body.root()->is(Opcode::kTuple) ? body.root()->operands() : Instructions{body.root()};
}

bool IsFusion(const Instruction& op, FusionKind kind) {
  return op.is(Opcode::kFusion) && op.as<FusionAttrs>().kind == kind;
}

}  // namespace meshloom
