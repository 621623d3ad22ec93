// Tuples, conditionals and loops.

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "passes/repack.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

int64_t IndexOf(const Instruction& element) { return element.as<TupleIndexAttrs>().index; }

// Whether the state of `loop` is a tuple that is built where it starts and where it is updated.
// A ring's state has a fixed layout, so it does not count.
bool HasOpenState(const Instruction& loop) {
  return !loop.as<WhileAttrs>().ring && loop.operand(0)->is(kTuple) &&
         loop.called[1]->root()->is(kTuple);
}

Instruction* ElementOfTuple(const Instruction& op, Builder& /*b*/) {
  const Instruction* tuple = OperandIf(op, kTuple);
  return tuple == nullptr ? nullptr : tuple->operand(IndexOf(op));
}

// What a loop never changes is read from before the loop.
Instruction* InvariantElement(const Instruction& op, Builder& /*b*/) {
  const Instruction* loop = OperandIf(op, kWhile);
  if (loop == nullptr || !HasOpenState(*loop) || !IsLoopInvariant(*loop, IndexOf(op)))
    return nullptr;
  return loop->operand(0)->operand(IndexOf(op));
}

Instruction* KnownBranch(const Instruction& op, Builder& b) {
  const std::optional<Literal> selector = SplatValue(*op.operand(0));
  if (!selector) return nullptr;
  int64_t branch = selector->GetInteger(0);
  if (op.operand(0)->type() == ElementType::kPred) branch = 1 - branch;
  if (branch < 0 || branch >= op.called.size()) branch = op.called.size() - 1;
  return InlineInto(b.computation(), *op.called[branch], {op.operand(1 + branch)});
}

// Whether a few trips of `body` would fuse into one kernel, as those of JAX's threefry do.
bool IsWorthUnrolling(const Computation& body, int64_t trips) {
  constexpr int64_t kMostTrips = 8;
  constexpr int64_t kMostInstructions = 1024;
  constexpr Opcode kAlsoFused[] = {kParameter, kConstant, kIota,  kTuple,        kGetTupleElement,
                                   kBroadcast, kReshape,  kSlice, kDynamicSlice, kBitcastConvert};
  if (trips > kMostTrips) return false;
  const Instructions ops = body.PostOrder();
  return trips * ops.size() <= kMostInstructions && std::ranges::all_of(ops, [&](const auto* op) {
           return Has(*op, kElementwise) || std::ranges::count(kAlsoFused, op->opcode()) > 0;
         });
}

// A loop that runs once or never, or a few times with little in it.
Instruction* ShortLoop(const Instruction& op, Builder& b) {
  if (!HasOpenState(op)) return nullptr;
  const std::optional<CountedLoop> counted = AsCountedLoop(op);
  const bool never = IsSplatOf(*op.called[0]->root(), 0);
  if (!never && !counted) return nullptr;
  const int64_t trips = never ? 0 : counted->trips;
  if ((trips > 1 && !IsWorthUnrolling(*op.called[1], trips)) || HasSideEffect(op)) return nullptr;
  Instruction* state = op.operand(0);
  for (int64_t trip = 0; trip < trips; ++trip) {
    state = InlineInto(b.computation(), *op.called[1], {state});
  }
  return state;
}

// A value that costs nothing to make again: a constant or the like, or a broadcast of one.
bool IsFreeToRebuild(const Instruction& value) {
  const Instruction& source = value.is(kBroadcast) ? *value.operand(0) : value;
  return source.is(kConstant) || source.is(kIota) || source.is(kDeviceValue);
}

Instruction* Rebuild(const Instruction& value, Computation& inside) {
  if (value.operands().empty()) return inside.AddClone(value, {});
  return inside.AddClone(value, {inside.AddClone(*value.operand(0), {})});
}

// The elements of the state that must be carried: those that the condition, a side effect or a
// reader of the result needs, and those that these are computed from.
Dims CarriedElements(const Instruction& loop) {
  const Computation& body = *loop.called[1];
  std::vector<char> carried(loop.shape.elements().size());
  Instructions pending;
  const auto need = [&](int64_t index) {
    if (IsLoopInvariant(loop, index) && IsFreeToRebuild(*loop.operand(0)->operand(index))) return;
    carried[index] = true;
    pending.push_back(body.root()->operand(index));
  };
  for (const Instruction* reader : loop.users()) need(IndexOf(*reader));
  for (const Instruction* reader : loop.called[0]->parameters()[0]->users()) need(IndexOf(*reader));
  for (Instruction* op : body.PostOrder()) {
    if (HasSideEffect(*op)) pending.push_back(op);
  }

  std::vector<char> seen(body.id_bound());
  while (!pending.empty()) {
    const Instruction* op = pending.back();
    pending.pop_back();
    if (seen[op->id()]) continue;
    seen[op->id()] = true;
    if (op->is(kGetTupleElement) && op->operand(0)->is(kParameter)) need(IndexOf(*op));
    pending.insert(pending.end(), op->operands().begin(), op->operands().end());
  }
  Dims indices = Sequence(0, carried.size());
  std::erase_if(indices, [&](int64_t index) { return !carried[index]; });
  return indices;
}

bool CanRepack(const Instruction& loop) {
  return HasOpenState(loop) && HasFlatState(loop) &&
         std::ranges::none_of(loop.shape.elements(), &Shape::is_tuple);
}

// Other counters, such as the one that `fori_loop` adds to its scan's, are worked out from the one
// that ends the loop. The host then knows them too.
Instruction* MergeCounters(const Instruction& op, Builder& b) {
  const std::optional<CountedLoop> counted = CanRepack(op) ? AsCountedLoop(op) : std::nullopt;
  if (!counted || counted->step != 1) return nullptr;
  const int64_t size = op.shape.elements().size();
  const Shape& counter_shape = op.shape.elements()[counted->index];
  Dims kept = Sequence(0, size);
  std::erase_if(kept, [&](int64_t i) {
    return i != counted->index && op.shape.elements()[i] == counter_shape && ProgressionOf(op, i);
  });
  if (kept.size() == size) return nullptr;
  const auto remake = [&](int64_t index, Instruction* state, Builder& at) {
    const Progression values = *ProgressionOf(op, index);
    const auto number = [&](int64_t value) { return at.FillInteger(counter_shape, value); };
    Instruction* counter =
        at.Element(state, std::ranges::find(kept, counted->index) - kept.begin());
    Instruction* trip = at.Binary(kSubtract, counter, number(counted->start));
    return at.Binary(kAdd, at.Binary(kMultiply, trip, number(values.step)), number(values.start));
  };
  const Repacking fewer = {.kept = kept, .remake = remake};
  return Unpacked(RepackedLoop(op, fewer, b), size, fewer, b);
}

// Drops state that nothing needs, and constants that are only passed around.
Instruction* ShrinkState(const Instruction& op, Builder& b) {
  if (!CanRepack(op)) return nullptr;
  const Dims carried = CarriedElements(op);
  if (carried.size() == op.shape.elements().size()) return nullptr;

  // An element that nothing needs gets a placeholder.
  const auto remake = [&](int64_t index, Instruction* /*state*/, Builder& at) {
    const Instruction& initial = *op.operand(0)->operand(index);
    if (initial.shape.is_token()) return at.Add(kAfterAll, InstructionSpan());
    return IsFreeToRebuild(initial) ? Rebuild(initial, at.computation())
                                    : at.Uninitialized(initial.shape);
  };
  const Repacking smaller = {.kept = carried, .remake = remake};
  return Unpacked(RepackedLoop(op, smaller, b), op.shape.elements().size(), smaller, b);
}

}  // namespace

Rules ControlFlowRules() {
  return {
      {{kGetTupleElement}, ElementOfTuple},
      {{kGetTupleElement}, InvariantElement},
      {{kConditional}, KnownBranch},
      {{kWhile}, ShortLoop},
      {{kWhile}, ShrinkState},
      {{kWhile}, MergeCounters},
  };
}

}  // namespace meshloom::simplify
