#include "ir/analysis/memory_spaces.h"

#include <algorithm>

#include "ir/analysis/strides.h"
#include "ir/ops/op_table.h"

namespace meshloom {

bool TakesHostOperand(const Instruction& op, int64_t slot) {
  if (op.is(Opcode::kDynamicUpdateSlice)) return slot < 2;
  if (op.is(Opcode::kConcatenate) || op.is(Opcode::kOptimizationBarrier)) return true;
  const bool annotates =
      op.is(Opcode::kShardingConstraint) || op.is(Opcode::kToLocal) || op.is(Opcode::kToGlobal);
  return slot == 0 && (annotates || IsView(op));
}

Instructions ParametersFedBy(const Instruction& op, int64_t slot) {
  if (op.is(Opcode::kWhile)) return {op.called[0]->parameters()[0], op.called[1]->parameters()[0]};
  if (op.is(Opcode::kConditional) && slot > 0) return {op.called[slot - 1]->parameters()[0]};
  if (op.is(Opcode::kCall)) return {op.called[0]->parameters()[slot]};
  return {};
}

MemorySpaces::MemorySpaces(const Module& module) {
  const Instructions& parameters = module.entry()->parameters();
  for (const int64_t argument : module.host_arguments) {
    if (argument < std::ssize(parameters)) Mark(*parameters[argument], 0);
  }
  absl::flat_hash_map<const Instruction*, Instructions> callers;  // By the root that they return.
  for (const Computation* computation : module.ArrayComputations()) {
    for (int id = 0; id < computation->id_bound(); ++id) {
      Instruction* op = computation->Find(id);
      if (op == nullptr) continue;
      if (op->is(Opcode::kToHost)) Mark(*op, 0);
      if (!Has(*op, kControlFlow)) continue;
      for (size_t i = op->is(Opcode::kWhile) ? 1 : 0; i < op->called.size(); ++i) {
        callers[op->called[i]->root()].push_back(op);
      }
    }
  }
  while (!pending_.empty()) {
    const auto [value, element] = pending_.back();
    pending_.pop_back();
    if (value->is(Opcode::kWhile)) {
      for (const Instruction* state : ParametersFedBy(*value, 0)) Mark(*state, element);
    }
    if (value->is_root()) {
      for (const Instruction* caller : callers[value]) Mark(*caller, element);
    }
    for (const Instruction* user : value->users()) {
      for (size_t slot = 0; slot < user->operands().size(); ++slot) {
        if (user->operand(slot) == value) Spread(*user, slot, element);
      }
    }
  }
}

void MemorySpaces::Mark(const Instruction& value, int64_t element) {
  if (on_host_.emplace(&value, element).second) pending_.emplace_back(&value, element);
}

void MemorySpaces::Spread(const Instruction& user, int64_t slot, int64_t element) {
  for (const Instruction* parameter : ParametersFedBy(user, slot)) Mark(*parameter, element);
  if (user.is(Opcode::kTuple)) {
    Mark(user, slot);
  } else if (user.is(Opcode::kGetTupleElement)) {
    if (user.as<TupleIndexAttrs>().index == element) Mark(user, 0);
  } else if (user.is(Opcode::kConcatenate)) {
    const auto on_host = [&](const Instruction* part) { return OnHost(*part); };
    if (std::ranges::all_of(user.operands(), on_host)) Mark(user, 0);
  } else if (user.is(Opcode::kWhile) || TakesHostOperand(user, slot)) {
    Mark(user, element);
  }
}

}  // namespace meshloom
