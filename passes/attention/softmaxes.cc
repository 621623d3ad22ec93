#include "passes/attention/softmaxes.h"

#include <algorithm>
#include <ranges>

namespace meshloom {

std::vector<char> MadeOfDots(InstructionSpan order) {
  std::vector<char> made(order[0]->parent().id_bound());
  const auto is_made = [&](const Instruction* x) { return made[x->id()] != 0; };
  for (const Instruction* op : order) {
    made[op->id()] = op->is(Opcode::kDot) ||
                     (ActsOnElements(*op) && std::ranges::any_of(op->operands(), is_made));
  }
  return made;
}

Instructions SoftmaxExponentials(InstructionSpan order) {
  const std::vector<char> made_of_dots = MadeOfDots(order);
  std::vector<char> multiplied(made_of_dots.size());
  std::vector<char> summed(made_of_dots.size());
  Instructions found;
  for (Instruction* op : std::views::reverse(order)) {
    const int id = op->id();
    if (!made_of_dots[id]) continue;
    for (const Instruction* user : op->users()) {
      const bool passes = ActsOnElements(*user);
      multiplied[id] |= user->is(Opcode::kDot) || (passes && multiplied[user->id()]);
      // What follows 1 + exp(x) is an activation.
      summed[id] |=
          user->is(Opcode::kReduce) || (passes && !user->is(Opcode::kAdd) && summed[user->id()]);
    }
    if ((op->is(Opcode::kExp) || op->is(Opcode::kExp2)) && multiplied[id] &&
        (summed[id] || op->operand(0)->is(Opcode::kSubtract))) {
      found.push_back(op);
    }
  }
  return found;
}

}  // namespace meshloom
