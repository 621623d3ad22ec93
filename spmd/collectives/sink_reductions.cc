#include "spmd/collectives/sink_reductions.h"

#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "spmd/collectives/loops.h"
#include "spmd/collectives/matching.h"
#include "spmd/sharded_value.h"

namespace meshloom {
namespace {

// A state element that the loop does nothing with but add a reduction to.
struct Accumulator {
  int64_t index = 0;
  Instruction* read = nullptr;
  PendingReduction reduction;

  int64_t GrowthBytes() const {
    return reduction.collective->operand(0)->shape.byte_size() -
           reduction.collective->shape.byte_size();
  }
};

std::optional<Accumulator> AccumulatorAt(const RepeatingLoop& loop, int64_t index) {
  const Instruction& update = *loop.updates()[index];
  if (!update.is(Opcode::kAdd) || !IsReadOnce(update)) return std::nullopt;
  for (int side : {0, 1}) {
    Instruction* read = update.operand(side);
    std::optional<PendingReduction> reduction =
        ReductionEndingIn(update.operand(1 - side), Opcode::kAdd);
    if (reduction && IsReadOnce(*read) && ReadersOf(*loop.state(), index) == Instructions{read} &&
        ReadersOf(*loop.op->called[0]->parameters()[0], index).empty()) {
      return Accumulator{index, read, *std::move(reduction)};
    }
  }
  return std::nullopt;
}

absl::StatusOr<bool> Sink(const RepeatingLoop& loop, PassContext& context) {
  int64_t budget = LoopMemoryBudget(context);
  Instructions inits = loop.inits();
  const Instructions& updates = loop.updates();
  Builder outside(*loop.op);
  for (int64_t index = 0; index < inits.size(); ++index) {
    const std::optional<Accumulator> sum = AccumulatorAt(loop, index);
    if (!sum) continue;
    const Instruction& collective = *sum->reduction.collective;
    const bool fits = sum->GrowthBytes() <= budget;
    context.remarks.push_back(
        {fits ? Remark::Kind::kApplied : Remark::Kind::kDeclined, "sink-reductions",
         collective.origin,
         absl::StrCat(Info(collective.opcode()).name, " only feeds a running sum, ",
                      fits ? "so it runs once, after the loop"
                           : absl::StrCat("but there is no room for ", sum->GrowthBytes(),
                                          " more bytes of partial sums"))});
    if (!fits) continue;
    budget -= sum->GrowthBytes();

    Instruction* partial = sum->reduction.Partial();
    updates[index]->SetOperands({sum->read, partial});
    updates[index]->shape = sum->read->shape = partial->shape;
    Instruction* init = std::exchange(
        inits[index], outside.Broadcast(SumIdentity(outside, partial->type()), partial->dims()));
    const Instructions readers = ReadersOf(*loop.op, index);
    Instruction* total = loop.op->parent().Add(Opcode::kGetTupleElement, partial->shape, {loop.op},
                                               TupleIndexAttrs{index});
    total->origin = collective.origin;
    total = outside.Binary(Opcode::kAdd, init, sum->reduction.Reduce(total));
    for (Instruction* reader : readers) {
      reader->ReplaceWith(total);
      reader->parent().Remove(reader);
    }
  }
  if (inits == loop.inits()) return false;
  loop.SetState(inits, updates);
  MESHLOOM_TRY(outside.status());
  return true;
}

}  // namespace

absl::StatusOr<bool> SinkReductions(Module& module, PassContext& context) {
  bool changed = false;
  for (const RepeatingLoop& loop : RepeatingLoops(module)) {
    MESHLOOM_ASSIGN(const bool sunk, Sink(loop, context));
    changed |= sunk;
  }
  return changed;
}

}  // namespace meshloom
