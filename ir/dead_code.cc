#include "ir/dead_code.h"

#include "ir/ops/op_table.h"

namespace meshloom {

bool IsDead(const Instruction& instruction) {
  return instruction.users().empty() && !instruction.is_root() &&
         !instruction.is(Opcode::kParameter) && !HasSideEffect(instruction);
}

bool RemoveDeadInstructions(Computation& computation) {
  bool changed = false;
  const Instructions order = computation.PostOrder();
  for (auto it = order.rbegin(); it != order.rend(); ++it) {
    if (!IsDead(**it)) continue;
    computation.Remove(*it);
    changed = true;
  }
  return changed;
}

}  // namespace meshloom
