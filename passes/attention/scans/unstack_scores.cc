#include "passes/attention/scans/unstack_scores.h"

#include <algorithm>
#include <optional>

#include "ir/analysis/elements.h"
#include "ir/analysis/loops.h"
#include "passes/attention/region.h"
#include "passes/memory/loop_pairs.h"
#include "passes/simplify/simplify.h"

namespace meshloom {
namespace attention {
namespace {

using memory::Fate;
using memory::InstructionSet;

// So dear that a mask's small ingredients are made again too, where interval analysis sees them.
constexpr double kIngredientBytePrice = 1000;

// Adds the scores, their masks and biases, and what is made of their rows' maxima and sums.
void MarkRegion(const Region& region, InstructionSet& marked) {
  const int64_t mask_size =
      region.axes.SizeOf(region.keys) * region.axes.SizeOf(region.axes.Longest(region.queries));
  Instructions pending = region.members;
  for (const Sink& sink : region.sinks) {
    if (!sink.values) pending.push_back(sink.op);
  }
  InstructionSet from_scores;
  for (size_t i = 0; i < pending.size(); ++i) {
    if (!from_scores.insert(pending[i]).second) continue;
    for (Instruction* user : pending[i]->users()) {
      if (ActsOnElements(*user) && !user->is(Opcode::kDynamicUpdateSlice)) pending.push_back(user);
    }
  }
  marked.insert(from_scores.begin(), from_scores.end());
  for (pending = region.members; !pending.empty();) {
    const Instruction& op = *pending.back();
    pending.pop_back();
    if (!ActsOnElements(op)) continue;
    for (Instruction* x : op.operands()) {
      const bool is_mask = ActsOnElements(*x) && x->shape.element_count() >= mask_size;
      if (is_mask && marked.insert(x).second) pending.push_back(x);
    }
  }
}

InstructionSet StackedRegions(const Computation& body) {
  InstructionSet marked;
  for (Instruction* op : body.PostOrder()) {
    if (!MayMakeScores(*op) || marked.contains(op)) continue;
    const Region region = FindRegion(*op);
    if (region.is_attention && region.is_only_stacked) MarkRegion(region, marked);
  }
  return marked;
}

// Adds the masks and indices that are the same in every trip.
void MarkInvariants(const Instruction& loop, InstructionSet& marked) {
  InstructionSet invariant;
  for (const Instruction* op : loop.called[1]->PostOrder()) {
    if (!op->shape.is_array() || IsFloat(op->type())) continue;
    const std::optional<int64_t> index = StateIndex(*op);
    const auto is_invariant = [&](const Instruction* x) { return invariant.contains(x); };
    const bool is_plain = ActsOnElements(*op) || op->is(Opcode::kConstant) || op->is(Opcode::kIota);
    if (index ? IsLoopInvariant(loop, *index)
              : is_plain && std::ranges::all_of(op->operands(), is_invariant)) {
      invariant.insert(op);
    }
  }
  marked.insert(invariant.begin(), invariant.end());
}

bool IsMarked(const Instruction& value, const InstructionSet& marked) {
  const bool repeats = value.is(Opcode::kBroadcast) || Rearranges(value);
  return marked.contains(&value) || (repeats && IsMarked(*value.operand(0), marked));
}

absl::StatusOr<bool> Unstack(memory::LoopPair& pair, PassContext& context) {
  InstructionSet marked = StackedRegions(*pair.writer->called[1]);
  MarkInvariants(*pair.writer, marked);
  for (auto& stack : pair.stacks) stack.stays |= !IsMarked(*stack.value, marked);
  memory::Gap gap = pair.AsGap();
  if (gap.needed.empty()) return false;
  gap.fate = [&marked, usual = gap.fate](const Instruction& value) {
    const Fate fate = usual(value);
    if (fate == Fate::kAtHand) return fate;
    if (marked.contains(&value)) return Fate::kRemade;
    return ActsOnElements(value) || value.operands().empty() ? fate : Fate::kKept;
  };
  const Computation& late = *pair.reader->called[1];
  const HostScalars host(late.parent());
  const int first_new = late.id_bound();
  MESHLOOM_TRY(pair.Restack(memory::Cutter(gap, host, context).At(kIngredientBytePrice), {}));
  for (Instruction* op : late.PostOrder()) {
    if (op->id() >= first_new && op->is(Opcode::kDot)) op->hints.repeated = true;
  }
  return true;
}

}  // namespace
}  // namespace attention

absl::StatusOr<bool> UnstackScores(Module& module, PassContext& context) {
  bool changed = false;
  for (memory::LoopPair& pair : memory::LoopPair::AllIn(module)) {
    MESHLOOM_ASSIGN(const bool unstacked, attention::Unstack(pair, context));
    changed |= unstacked;
  }
  if (changed) MESHLOOM_TRY(SimplifyAndShare(module, context));
  return changed;
}

}  // namespace meshloom
