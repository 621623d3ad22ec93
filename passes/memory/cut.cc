#include "passes/memory/cut.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/analysis/elements.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/min_cut.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/ops/factors.h"
#include "target/cost_model.h"
#include "target/matmul/library_epilogue.h"
#include "target/op_seconds.h"

namespace meshloom::memory {
namespace {

bool IsOpaque(const Instruction& op) {
  const auto holds_opaque = [](const Computation* callee) {
    return std::ranges::any_of(callee->PostOrder(), [](auto* inner) { return IsOpaque(*inner); });
  };
  return op.is(Opcode::kCustomCall) || op.is(Opcode::kToHost) ||
         op.shape.leaf_count() != std::ssize(op.shape.Arrays()) ||
         (op.is(Opcode::kWhile) && !AsCountedLoop(op)) ||
         (Has(op, kControlFlow) && std::ranges::any_of(op.called, holds_opaque));
}

// What comes out of a barrier is a checkpoint of the program's own.
bool CanBeRemade(const Instruction& op) {
  if (op.is(Opcode::kGetTupleElement)) return CanBeRemade(*op.operand(0));
  return !op.is(Opcode::kParameter) && !op.is(Opcode::kOptimizationBarrier) && !IsOpaque(op) &&
         !HasSideEffect(op);
}

// Its terms would be grouped otherwise in another kernel.
bool IsRoundedSum(const Instruction& op) {
  if (!op.is(Opcode::kReduce) || !IsFloat(op.type())) return false;
  const std::optional<Opcode> combiner = MonoidOf(op);
  return combiner != Opcode::kMaximum && combiner != Opcode::kMinimum &&
         op.operand(0)->shape.element_count() > 2 * op.shape.element_count();
}

Fate FateOf(const Instruction& op, const Gap& gap) {
  // Never these without their reader.
  if (op.shape.is_tuple()) return Fate::kRemade;
  const Fate asked = gap.fate(op);
  if (asked == Fate::kAtHand || asked == Fate::kKept) return asked;
  if (!CanBeRemade(op) || (asked == Fate::kEither && IsRoundedSum(op))) return Fate::kKept;
  return op.operands().empty() || op.is(Opcode::kBroadcast) ? Fate::kRemade : asked;
}

bool IsStoredFor(const Instruction& reader) {
  if (IsView(reader)) {
    return std::ranges::any_of(reader.users(), [](auto* next) { return IsStoredFor(*next); });
  }
  return !ActsOnElements(reader) && !reader.is(Opcode::kReduce) && !reader.is(Opcode::kTuple);
}

// An op that will be fused costs its instructions, and a store if a reader needs that.
double RemakingSeconds(const Instruction& op, const HostScalars& host, const PassContext& context) {
  const Target& target = context.target;
  if (IsView(op) || op.operands().empty() || op.is(Opcode::kBroadcast)) return 0;
  if (ActsOnElements(op)) {
    const bool stored = std::ranges::any_of(op.users(), [](auto* x) { return IsStoredFor(*x); });
    return InstructionSeconds(target,
                              1.0 * Info(op.opcode()).instructions * op.shape.element_count()) +
           (stored ? KernelSeconds(target, op.shape.byte_size()) : 0);
  }
  const OpSeconds seconds = EstimateOp(op, host, context);
  return seconds.work + seconds.LaneSeconds();
}

void CloneCallees(Instruction& op) {
  if (!Has(op, kControlFlow)) return;
  for (Computation*& callee : op.called) {
    callee = op.parent().parent().CloneComputation(*callee);
    for (Instruction* inner : callee->PostOrder()) CloneCallees(*inner);
  }
}

Instruction* Fenced(Instruction* value) {
  return Builder(*value).Add(Opcode::kOptimizationBarrier, {value});
}

}  // namespace

Epilogue EpilogueOf(Instruction& dot) {
  Epilogue epilogue = {.end = MatchLibraryEpilogue(dot, [](const auto&) { return true; }).result};
  for (Instructions pending = {&dot}; !pending.empty();) {
    Instruction* value = pending.back();
    pending.pop_back();
    if (value == epilogue.end) continue;
    epilogue.inside.push_back(value);
    pending.insert(pending.end(), value->users().begin(), value->users().end());
  }
  return epilogue;
}

int64_t Cut::KeptBytes() const {
  int64_t bytes = 0;
  for (const Instruction* value : kept) bytes += value->shape.byte_size();
  return bytes;
}

Cutter::Cutter(const Gap& gap, const HostScalars& host, const PassContext& context)
    : bytes_per_second_(context.target.memory_bytes_per_second) {
  std::vector<std::pair<Instruction*, bool>> pending;
  for (Instruction* value : std::views::reverse(gap.needed)) pending.emplace_back(value, false);
  while (!pending.empty()) {
    const auto [op, expanded] = pending.back();
    pending.pop_back();
    if (places_.contains(op)) continue;
    const Fate fate = FateOf(*op, gap);
    const bool is_source = fate == Fate::kKept || fate == Fate::kAtHand;
    if (is_source || expanded) {
      places_[op] = nodes_.size();
      nodes_.push_back({.step = {op, is_source ? Instructions() : op->operands()},
                        .fate = fate,
                        .seconds = is_source ? 0 : RemakingSeconds(*op, host, context)});
      continue;
    }
    pending.emplace_back(op, true);
    for (Instruction* x : std::views::reverse(op->operands())) pending.emplace_back(x, false);
  }
  for (const Instruction* value : gap.needed) nodes_[places_[value]].needed = true;
  for (const Node& node : nodes_) {
    if (node.step.op->is(Opcode::kDot) && !node.step.operands.empty())
      FollowEpilogue(*node.step.op);
  }
}

// A matmul's epilogue skips roundings as far as values have one reader. For the same bits, a cut
// may neither give those values a second reader, nor take one from the value at which it ends.
void Cutter::FollowEpilogue(Instruction& dot) {
  const auto [inside, end] = EpilogueOf(dot);
  const auto last = places_.find(end);
  if (last == places_.end()) return;
  for (const Instruction* value : inside) {
    const auto place = places_.find(value);
    if (place == places_.end()) continue;
    Node& node = nodes_[place->second];
    if (node.fate == Fate::kEither && !node.needed) node.fate = Fate::kRemade;
  }
  const auto could_join = [](const Instruction* user) {
    return user->is(Opcode::kAdd) || user->is(Opcode::kMultiply) || user->is(Opcode::kMaximum);
  };
  nodes_[last->second].step.must_round |=
      end->users().size() > 1 && std::ranges::any_of(end->users(), could_join);
}

// Earlier values cost more. So dots that are alike give way one by one as the price rises.
double Cutter::KeepingPrice(size_t node, double byte_price) const {
  if (nodes_[node].fate == Fate::kAtHand) return 0;
  if (nodes_[node].fate == Fate::kRemade) return MinCut::kForbidden;
  const double earliness = 2 - 1.0 * node / nodes_.size();
  return byte_price * earliness * nodes_[node].step.op->shape.byte_size();
}

Cut Cutter::At(double byte_price) const {
  // Each node is two items: the late part has it, and the late part makes it.
  const auto had = [](int node) { return 2 * node; };
  const auto made = [](int node) { return 2 * node + 1; };
  MinCut choice;
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    const Node& node = nodes_[i];
    choice.AddItem();
    choice.AddItem();
    if (node.needed) choice.AddPrice(had(i), -MinCut::kForbidden);
    choice.AddPenalty(had(i), made(i), KeepingPrice(i, byte_price));
    const bool is_source = node.fate == Fate::kKept || node.fate == Fate::kAtHand;
    choice.AddPrice(made(i), is_source ? MinCut::kForbidden : node.seconds * bytes_per_second_);
    for (const Instruction* operand : node.step.operands) {
      choice.AddPenalty(made(i), had(places_.at(operand)), MinCut::kForbidden);
    }
  }
  choice.Solve();

  Cut cut;
  std::vector<bool> remade(nodes_.size());
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    const Node& node = nodes_[i];
    remade[i] = choice.chosen(made(i));
    if (remade[i]) {
      cut.steps.push_back(node.step);
    } else if (choice.chosen(had(i))) {
      (node.fate == Fate::kAtHand ? cut.at_hand : cut.kept).push_back(node.step.op);
    }
  }
  ListDropped(remade, cut);
  return cut;
}

void Cutter::ListDropped(const std::vector<bool>& remade, Cut& cut) const {
  std::vector<bool> unpaid = remade;
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    if (!nodes_[i].needed || !remade[i]) continue;
    double seconds = 0;
    for (std::vector<int> pending = {i}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (!unpaid[next]) continue;
      unpaid[next] = false;
      seconds += nodes_[next].seconds;
      for (const Instruction* x : nodes_[next].step.operands) pending.push_back(places_.at(x));
    }
    cut.dropped.push_back({nodes_[i].step.op, seconds});
  }
}

void Remake(const Cut& cut, StandIns& stand_ins, Computation& into) {
  for (const Cut::Step& step : cut.steps) {
    Instructions operands;
    for (const Instruction* operand : step.operands) operands.push_back(stand_ins.at(operand));
    Instruction* again = into.AddClone(*step.op, operands);
    CloneCallees(*again);
    stand_ins[step.op] = step.must_round ? Fenced(again) : again;
    if (step.must_round) step.op->ReplaceWith(Fenced(step.op));
  }
}

}  // namespace meshloom::memory
