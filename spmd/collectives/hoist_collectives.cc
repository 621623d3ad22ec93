#include "spmd/collectives/hoist_collectives.h"

#include <algorithm>
#include <vector>

#include "ir/analysis/loops.h"
#include "ir/loop_building.h"
#include "ir/ops/op_table.h"
#include "spmd/collectives/loops.h"

namespace meshloom {
namespace {

constexpr const char* kName = "hoist-collectives";

// By id: whether an instruction has the same value on every trip.
std::vector<bool> FindInvariants(const RepeatingLoop& loop, const Instructions& order) {
  std::vector<bool> invariant(loop.body().id_bound(), false);
  for (const Instruction* op : order) {
    if (const std::optional<int64_t> index = StateIndex(*op)) {
      invariant[op->id()] = IsLoopInvariant(*loop.op, *index);
    } else if (op != loop.state() && !Has(*op, kControlFlow) && !op->is(Opcode::kCustomCall) &&
               !op->is(Opcode::kOptimizationBarrier)) {
      invariant[op->id()] = std::ranges::all_of(
          op->operands(), [&](const Instruction* operand) { return invariant[operand->id()]; });
    }
  }
  return invariant;
}

// The invariant collectives whose results the loop is to carry. One that only feeds another of
// them moves out with it, and takes no room.
Instructions Choose(const RepeatingLoop& loop, const Instructions& order, std::vector<bool>& copied,
                    PassContext& context) {
  const std::vector<bool> invariant = FindInvariants(loop, order);
  std::vector<bool> stays(loop.body().id_bound(), false);
  stays[loop.body().root()->id()] = true;
  int64_t budget = LoopMemoryBudget(context);
  Instructions chosen;
  for (auto next = order.rbegin(); next != order.rend(); ++next) {
    Instruction* op = *next;
    const int id = op->id();
    if (stays[id] && invariant[id] && Has(*op, kCollective) && op->shape.is_array()) {
      const int64_t bytes = op->shape.byte_size();
      const bool fits = bytes <= budget;
      context.remarks.push_back(
          {fits ? Remark::Kind::kApplied : Remark::Kind::kDeclined, kName, op->origin,
           absl::StrCat(Info(op->opcode()).name, " is the same on every trip, ",
                        fits
                            ? "so it runs once, before the loop"
                            : absl::StrCat("but there is no room to keep its ", bytes, " bytes"))});
      if (fits) {
        budget -= bytes;
        chosen.push_back(op);
        copied[id] = true;
        stays[id] = false;
      }
    }
    for (const Instruction* operand : op->operands()) {
      if (stays[id]) stays[operand->id()] = true;
      if (copied[id] && operand != loop.state()) copied[operand->id()] = true;
    }
  }
  std::ranges::reverse(chosen);
  return chosen;
}

bool Hoist(const RepeatingLoop& loop, PassContext& context) {
  const Instructions order = loop.body().PostOrder();
  std::vector<bool> copied(loop.body().id_bound(), false);
  const Instructions chosen = Choose(loop, order, copied, context);
  if (chosen.empty()) return false;

  Instructions outside(loop.body().id_bound());
  for (const Instruction* op : order) {
    if (!copied[op->id()]) continue;
    Instructions operands;
    for (const Instruction* operand : op->operands()) operands.push_back(outside[operand->id()]);
    outside[op->id()] = StateIndex(*op) ? loop.inits()[*StateIndex(*op)]
                                        : loop.op->parent().AddClone(*op, operands);
  }

  Instructions inits = loop.inits();
  Instructions carried;
  for (Instruction* op : chosen) {
    const int64_t index = inits.size();
    carried.push_back(loop.body().Add(Opcode::kGetTupleElement, op->shape, {loop.state()},
                                      TupleIndexAttrs{index}));
    carried.back()->origin = op->origin;
    inits.push_back(outside[op->id()]);
    op->ReplaceWith(carried.back());
  }
  carried.insert(carried.begin(), loop.updates().begin(), loop.updates().end());
  SetLoopState(*loop.op, inits, carried);
  return true;
}

}  // namespace

absl::StatusOr<bool> HoistCollectives(Module& module, PassContext& context) {
  bool changed = false;
  for (const RepeatingLoop& loop : RepeatingLoops(module)) changed |= Hoist(loop, context);
  return changed;
}

}  // namespace meshloom
