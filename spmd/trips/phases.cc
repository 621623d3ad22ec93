#include "spmd/trips/phases.h"

#include <algorithm>
#include <ranges>

#include "ir/ops/op_table.h"

namespace meshloom::trips {
namespace {

bool CanChangeTrips(const Instruction& op) {
  return !Has(op, kControlFlow) && !op.is(Opcode::kCustomCall) && !op.is(Opcode::kTuple) &&
         !op.shape.is_token();
}

bool MultipliesMatrices(const Instruction& op) {
  return Has(op, kContraction) || op.is(Opcode::kAttention) ||
         (op.is(Opcode::kFusion) && op.as<FusionAttrs>().kind != FusionKind::kLoop);
}

}  // namespace

bool IsTransfer(const Instruction& op) { return Has(op, kCollective) || Has(op, kHostCopy); }

Body::Body(const RepeatingLoop& loop, const CountedLoop& counted, const HostScalars& host,
           const MemorySpaces& spaces)
    : loop(loop),
      counted(counted),
      host(host),
      spaces(spaces),
      ops(loop.body().PostOrder()),
      foreseeable_(loop.body().id_bound()) {
  std::erase_if(ops, [&](const Instruction* op) { return op == loop.state() || op->is_root(); });
  const auto is_foreseeable = [&](const Instruction* op) { return IsForeseeable(*op); };
  for (const Instruction* op : ops) {
    foreseeable_[op->id()] =
        StateIndex(*op)
            ? !ChangingIndex(*op)
            : CanChangeTrips(*op) && std::ranges::all_of(op->operands(), is_foreseeable);
  }
}

bool Body::IsFree(const Instruction& op) const {
  if (StateIndex(op)) return !ChangingIndex(op);
  return host.Contains(op) || host.IsAddressable(op) || op.is(Opcode::kConstant) ||
         op.is(Opcode::kUninitialized);
}

std::optional<int64_t> Body::ChangingIndex(const Instruction& op) const {
  const std::optional<int64_t> index = StateIndex(op);
  if (!index || index == counted.index || IsLoopInvariant(*loop.op, *index)) return std::nullopt;
  return index;
}

std::optional<Instructions> Body::Sequel(Instruction& transfer) const {
  std::vector<bool> seen(loop.body().id_bound());
  Instructions sequel;
  const auto add = [&](Instruction* op) {
    if (!seen[op->id()]) sequel.push_back(op);
    seen[op->id()] = true;
  };
  add(&transfer);
  for (size_t next = 0; next < sequel.size(); ++next) {
    const Instruction& op = *sequel[next];
    if (!CanChangeTrips(op) || MultipliesMatrices(op) || IsForeseeable(op)) return std::nullopt;
    for (Instruction* user : op.users()) {
      if (!user->is_root()) add(user);
    }
    // An element of the state is read and updated in one phase.
    for (int64_t index = 0; index < loop.updates().size(); ++index) {
      if (loop.updates()[index] != &op) continue;
      std::ranges::for_each(ReadersOf(*loop.state(), index), add);
    }
    if (const std::optional<int64_t> index = ChangingIndex(op)) add(loop.updates()[*index]);
  }
  return sequel;
}

Phases::Phases(const Body& body)
    : body_(&body), phases_(body.loop.body().id_bound(), Phase::kOnTime) {}

bool Phases::Any(Phase phase) const { return std::ranges::count(phases_, phase) > 0; }

Phase Phases::OfState(int64_t index) const {
  return std::max(Of(*body_->loop.updates()[index]), Phase::kOnTime);
}

void Phases::MoveAhead(Instruction& transfer) {
  for (Instructions pending = {&transfer}; !pending.empty();) {
    const Instruction& op = *pending.back();
    pending.pop_back();
    if (Of(op) == Phase::kAhead || StateIndex(op)) continue;
    phases_[op.id()] = Phase::kAhead;
    pending.insert(pending.end(), op.operands().begin(), op.operands().end());
    // Only arrays are carried, so a tuple takes its elements along.
    if (op.shape.is_tuple()) pending.insert(pending.end(), op.users().begin(), op.users().end());
  }
}

void Phases::MoveBehind(InstructionSpan sequel) {
  for (const Instruction* op : sequel) phases_[op->id()] = Phase::kBehind;
}

Instructions Phases::CarriedInto(Phase phase) const {
  std::vector<bool> needed(phases_.size());
  const Instructions& updates = body_->loop.updates();
  for (int64_t index = 0; index < updates.size(); ++index) {
    if (OfState(index) >= phase) needed[updates[index]->id()] = true;
  }
  Instructions carried;
  for (Instruction* op : std::views::reverse(body_->ops)) {
    const bool is_free = body_->IsFree(*op);
    if (is_free ? needed[op->id()] : Of(*op) >= phase) {
      for (const Instruction* operand : op->operands()) needed[operand->id()] = true;
    } else if (needed[op->id()]) {
      carried.push_back(op);
    }
  }
  std::ranges::reverse(carried);
  return carried;
}

std::optional<int64_t> Phases::StateHolding(const Instruction& value) const {
  const Instructions& updates = body_->loop.updates();
  const auto found = std::ranges::find(updates, &value);
  return found != updates.end() ? std::optional(found - updates.begin()) : std::nullopt;
}

}  // namespace meshloom::trips
