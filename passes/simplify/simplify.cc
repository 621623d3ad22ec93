#include "passes/simplify/simplify.h"

#include <algorithm>
#include <vector>

#include "ir/ops/op_table.h"
#include "passes/cse.h"
#include "passes/dce.h"
#include "passes/simplify/rules.h"

namespace meshloom {
namespace {

using simplify::Rewrite;
using simplify::Rule;

// A round takes linear time. Another is needed only when a change bears on what was already
// visited, as when a constant enters a loop.
constexpr int kMaxRounds = 12;

const std::vector<Rewrite*>& RewritesFor(Opcode opcode) {
  static const auto* const by_opcode = [] {
    auto* table = new std::vector<std::vector<Rewrite*>>(AllOps().size());
    for (const simplify::Rules& family :
         {simplify::EmptyArrayRules(), simplify::ConstantRules(), simplify::ArithmeticRules(),
          simplify::ReshapingRules(), simplify::SlicingRules(), simplify::IndexingRules(),
          simplify::ReductionRules(), simplify::ControlFlowRules(), simplify::CollectiveRules()}) {
      for (const Rule& rule : family) {
        for (Opcode subject : rule.opcodes)
          (*table)[static_cast<int>(subject)].push_back(rule.rewrite);
      }
    }
    return table;
  }();
  return (*by_opcode)[static_cast<int>(opcode)];
}

// Pushes what `value` needs of the instructions from `first_id` on, so that operands pop first.
void PushNew(Instruction* value, int first_id, Instructions& worklist) {
  const size_t base = worklist.size();
  std::vector<char> seen(value->parent().id_bound() - first_id);
  Instructions pending = {value};
  while (!pending.empty()) {
    Instruction* next = pending.back();
    pending.pop_back();
    if (next->id() < first_id || seen[next->id() - first_id]) continue;
    seen[next->id() - first_id] = true;
    worklist.push_back(next);
    pending.insert(pending.end(), next->operands().begin(), next->operands().end());
  }
  std::sort(worklist.begin() + base, worklist.end(),
            [](const Instruction* a, const Instruction* b) { return a->id() > b->id(); });
}

// Removes `op` and what only it read, at once, so that later rules see true counts of users.
void RemoveWithOperands(Instruction* op) {
  Instructions dead = {op};
  while (!dead.empty()) {
    Instruction* next = dead.back();
    dead.pop_back();
    Instructions operands = next->operands();
    next->parent().Remove(next);
    std::ranges::sort(operands, {}, &Instruction::id);
    operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
    for (Instruction* operand : operands) {
      if (IsDead(*operand)) dead.push_back(operand);
    }
  }
}

// Visits operands before users, so whatever is removed has already left the worklist.
absl::StatusOr<bool> Sweep(Computation& computation) {
  bool changed = RemoveDeadInstructions(computation);
  Instructions worklist = computation.PostOrder();
  std::reverse(worklist.begin(), worklist.end());
  while (!worklist.empty()) {
    Instruction* op = worklist.back();
    worklist.pop_back();
    const int first_id = computation.id_bound();
    Builder builder(*op);
    for (Rewrite* rewrite : RewritesFor(op->opcode())) {
      Instruction* value = rewrite(*op, builder);
      if (value == nullptr) continue;
      MESHLOOM_TRY(builder.status());
      if (value->id() >= first_id) value->name = op->name;
      op->ReplaceWith(value);
      PushNew(value, first_id, worklist);
      RemoveWithOperands(op);
      changed = true;
      break;
    }
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> Simplify(Module& module, PassContext& /*context*/) {
  if (module.stage >= ModuleStage::kLaidOut) {
    return InternalError("simplifying would undo the layouts that have been chosen");
  }
  int round = 0;
  for (; round < kMaxRounds; ++round) {
    bool changed = false;
    for (Computation* computation : module.PostOrder()) {
      MESHLOOM_ASSIGN(const bool swept, Sweep(*computation));
      changed |= swept;
    }
    if (!changed) break;
    module.RemoveUnreachableComputations();
  }
  return round > 0;
}

absl::Status SimplifyAndShare(Module& module, PassContext& context) {
  for (PassFunction* pass : {Simplify, EliminateCommonSubexpressions, RemoveDeadCode}) {
    MESHLOOM_TRY(pass(module, context).status());
  }
  return absl::OkStatus();
}

}  // namespace meshloom
