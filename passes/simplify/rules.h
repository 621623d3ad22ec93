#pragma once

#include <vector>

#include "ir/builder.h"
#include "ir/ops/op_table.h"
#include "ir/rewrite.h"

namespace meshloom::simplify {

// Returns a value to stand for `op`. Otherwise it returns null, having built nothing.
using Rewrite = Instruction*(const Instruction& op, Builder& b);

struct Rule {
  std::vector<Opcode> opcodes;
  Rewrite* rewrite;
};
using Rules = std::vector<Rule>;

// Families are tried in this order, so only the first meets arrays with no elements.
Rules EmptyArrayRules();
Rules ConstantRules();
Rules ArithmeticRules();
Rules ReshapingRules();
Rules SlicingRules();
Rules IndexingRules();
Rules ReductionRules();
Rules ControlFlowRules();
Rules CollectiveRules();

inline std::vector<Opcode> OpsWith(OpTrait trait, std::vector<Opcode> others = {}) {
  for (const OpInfo& info : AllOps()) {
    if (Has(info.opcode, trait)) others.push_back(info.opcode);
  }
  return others;
}

// Operand `i` of `op`, if it has this opcode.
inline Instruction* OperandIf(const Instruction& op, Opcode opcode, int64_t i = 0) {
  return op.operand(i)->is(opcode) ? op.operand(i) : nullptr;
}

inline const Dims& DimensionsOf(const Instruction& op) {
  return op.as<DimensionsAttrs>().dimensions;
}

// The scalar that `value` is, or is a broadcast of.
inline Instruction* ScalarSource(Instruction* value) {
  if (value->is(Opcode::kBroadcast)) value = value->operand(0);
  return value->shape.rank() == 0 ? value : nullptr;
}

}  // namespace meshloom::simplify
