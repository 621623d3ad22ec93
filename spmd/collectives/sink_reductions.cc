#include "spmd/collectives/sink_reductions.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/stacks.h"
#include "ir/dead_code.h"
#include "ir/loop_building.h"
#include "ir/ops/op_table.h"
#include "spmd/collectives/loops.h"
#include "spmd/collectives/matching.h"
#include "spmd/overlap/replicas.h"
#include "spmd/sharded_value.h"

namespace meshloom {
namespace {

struct SignedTerm {
  Instruction* value = nullptr;
  bool subtracted = false;
  std::optional<PendingReduction> reduction;
};

std::optional<PendingReduction> ReductionOfTerm(Instruction* term) {
  std::optional<PendingReduction> reduction =
      ReductionEndingIn(term, Opcode::kAdd, /*into_wider_sum=*/true);
  if (!reduction || reduction->Scales().empty()) return reduction;
  const overlap::Replicas replicas(term->parent().parent());
  const DeviceGroups groups = GroupsInDeviceIds(*reduction->collective);
  const auto is_shared = [&](const Instruction* scale) {
    return replicas.AllWithin(*scale, groups);
  };
  return std::ranges::all_of(reduction->Scales(), is_shared) ? reduction : std::nullopt;
}

// The terms of a tree of sums and differences, left to right.
std::vector<SignedTerm> SignedTermsOf(Instruction* top) {
  std::vector<SignedTerm> terms, pending = {{top}};
  while (!pending.empty()) {
    SignedTerm term = std::move(pending.back());
    pending.pop_back();
    const Instruction& op = *term.value;
    if ((op.is(Opcode::kAdd) || op.is(Opcode::kSubtract)) && IsReadOnce(op)) {
      pending.push_back({op.operand(1), term.subtracted != op.is(Opcode::kSubtract)});
      pending.push_back({op.operand(0), term.subtracted});
    } else {
      term.reduction = ReductionOfTerm(term.value);
      terms.push_back(std::move(term));
    }
  }
  return terms;
}

// A state element that the loop does nothing with but add to.
struct Accumulator {
  Instruction* read = nullptr;
  std::vector<SignedTerm> reduced;  // The terms that one collective can stand for.
  std::vector<SignedTerm> others;

  const PendingReduction& reduction() const { return *reduced[0].reduction; }
  // A device's share of the sum, in the accumulator's type.
  int64_t PartialBytes() const {
    const Instruction& collective = *reduction().collective;
    const bool scatters = collective.is(Opcode::kReduceScatter);
    return read->shape.byte_size() * (scatters ? GroupsInDeviceIds(collective).group_size() : 1);
  }
  int64_t GrowthBytes() const {
    return PartialBytes() - (others.empty() ? read->shape.byte_size() : 0);
  }
};

bool ReduceAlike(const PendingReduction& a, const PendingReduction& b) {
  return a.collective->opcode() == b.collective->opcode() &&
         a.ScatteredDims() == b.ScatteredDims() &&
         GroupsInDeviceIds(*a.collective) == GroupsInDeviceIds(*b.collective);
}

// The instruction that reads this element of the state, if one op of the body is all that needs it.
Instruction* OnlyRead(const RepeatingLoop& loop, int64_t index) {
  const Instructions reads = ReadersOf(*loop.state(), index);
  const bool is_private = reads.size() == 1 && IsReadOnce(*reads[0]) &&
                          ReadersOf(*loop.op->called[0]->parameters()[0], index).empty();
  return is_private ? reads[0] : nullptr;
}

// Where the sum gains a stack whose slices an inner loop all-reduces, as when microbatches go
// through a scan over layers, reduces the whole stack after that loop instead. That can then sink.
bool ReduceStackAsOne(const RepeatingLoop& loop, int64_t index) {
  const Instruction* read = OnlyRead(loop, index);
  const Instruction& update = *loop.updates()[index];
  if (read == nullptr || read->users()[0] != &update || !update.is(Opcode::kAdd) ||
      !IsReadOnce(update))
    return false;
  Instructions between;
  Instruction* stack = SourceOfTerm(update.operand(update.operand(0) == read ? 1 : 0), Opcode::kAdd,
                                    /*into_wider_sum=*/true, between);
  if (!stack->is(Opcode::kGetTupleElement) || !IsReadOnce(*stack)) return false;
  const Instruction& inner = *stack->operand(0);
  const int64_t slot = stack->as<TupleIndexAttrs>().index;
  if (!inner.is(Opcode::kWhile) || !HasFlatState(inner) || ReadersOf(inner, slot).size() != 1)
    return false;
  Instruction* store = inner.called[1]->root()->operand(slot);
  if (!store->is(Opcode::kDynamicUpdateSlice)) return false;
  const std::optional<PendingReduction> reduction = ReductionOfTerm(store->operand(1));
  if (!reduction || !reduction->collective->is(Opcode::kAllReduce) ||
      !OrderOfWrites(inner, slot, HostScalars(loop.body().parent()))) {
    return false;
  }
  store->SetOperand(1, reduction->Partial());
  Instruction* reader = stack->users()[0];
  Instruction* total = reduction->Reduce(stack);
  total->shape = stack->shape;
  reader->SetOperand(std::ranges::find(reader->operands(), stack) - reader->operands().begin(),
                     total);
  RemoveDeadInstructions(*inner.called[1]);
  return true;
}

std::optional<Accumulator> AccumulatorAt(const RepeatingLoop& loop, int64_t index) {
  const Instruction* read = OnlyRead(loop, index);
  if (read == nullptr) return std::nullopt;
  Accumulator sum;
  for (SignedTerm& term : SignedTermsOf(loop.updates()[index])) {
    if (term.value == read && !term.subtracted) {
      sum.read = term.value;
      continue;
    }
    const bool joins =
        term.reduction && (sum.reduced.empty() || ReduceAlike(sum.reduction(), *term.reduction));
    (joins ? sum.reduced : sum.others).push_back(std::move(term));
  }
  if (sum.read == nullptr || sum.reduced.empty()) return std::nullopt;
  // A short loop may send less in its narrow type than it would once in the wide one.
  const std::optional<CountedLoop> counted = AsCountedLoop(*loop.op);
  const int64_t widening =
      ByteWidth(sum.read->type()) / ByteWidth(sum.reduction().collective->type());
  if (counted && counted->trips < widening) return std::nullopt;
  return sum;
}

Instruction* AddTerm(Instruction* sum, Instruction* value, bool subtracted,
                     const Instruction& place) {
  return Builder(place).Binary(subtracted ? Opcode::kSubtract : Opcode::kAdd, sum, value);
}

Instruction* ElementOf(Instruction* tuple, int64_t index, const Shape& shape, OriginPtr origin) {
  Instruction* element =
      tuple->parent().Add(Opcode::kGetTupleElement, shape, {tuple}, TupleIndexAttrs{index});
  element->origin = std::move(origin);
  return element;
}

// The partial sums take the element's place in the state, or a new one if it has other terms.
absl::Status SinkOne(const RepeatingLoop& loop, int64_t index, const Accumulator& sum) {
  Instructions inits = loop.inits(), updates = loop.updates();
  const Instruction& update = *updates[index];
  const int64_t slot = sum.others.empty() ? index : std::ssize(inits);
  Instructions partials;
  for (const SignedTerm& term : sum.reduced) partials.push_back(term.reduction->Partial());
  const Shape shape = partials[0]->shape;
  Instruction* running = ElementOf(loop.state(), slot, shape, sum.read->origin);
  for (size_t i = 0; i < partials.size(); ++i) {
    running = AddTerm(running, partials[i], sum.reduced[i].subtracted, update);
  }
  updates[index] = sum.read;
  for (const SignedTerm& term : sum.others)
    updates[index] = AddTerm(updates[index], term.value, term.subtracted, update);

  Builder outside(*loop.op);
  const Instructions readers = ReadersOf(*loop.op, index);
  const OriginPtr& origin = sum.reduction().collective->origin;
  Instruction* rest =
      slot == index ? inits[index] : ElementOf(loop.op, index, sum.read->shape, origin);
  Instruction* total = outside.Binary(
      Opcode::kAdd, rest, sum.reduction().Reduce(ElementOf(loop.op, slot, shape, origin)));
  for (Instruction* reader : readers) reader->ReplaceWith(total);
  inits.resize(std::max<int64_t>(std::ssize(inits), slot + 1));
  updates.resize(inits.size());
  inits[slot] = outside.Broadcast(SumIdentity(outside, shape.type()), shape.dims());
  updates[slot] = running;
  SetLoopState(*loop.op, inits, updates);
  // What is left would count as readers, and some of it has the state's old shape.
  RemoveDeadInstructions(loop.body());
  RemoveDeadInstructions(loop.op->parent());
  return outside.status();
}

absl::StatusOr<bool> Sink(const RepeatingLoop& loop, PassContext& context) {
  int64_t budget = LoopMemoryBudget(context);
  bool changed = false;
  for (int64_t index = 0, count = std::ssize(loop.inits()); index < count; ++index) {
    changed |= ReduceStackAsOne(loop, index);
    const std::optional<Accumulator> sum = AccumulatorAt(loop, index);
    if (!sum) continue;
    const Instruction& collective = *sum->reduction().collective;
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
    MESHLOOM_TRY(SinkOne(loop, index, *sum));
    changed = true;
  }
  return changed;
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
