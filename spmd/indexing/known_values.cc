#include "spmd/indexing/known_values.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "ir/analysis/loops.h"
#include "ir/evaluator/ops.h"
#include "ir/ops/op_table.h"

namespace meshloom::indexing {
namespace {

constexpr int64_t kMostKnownElements = 1 << 22;

bool CanEvaluate(const Instruction& op) {
  using enum Opcode;
  const bool plain = Has(op, kElementwise) || Has(op, kMovesData) || op.is(kConstant) ||
                     op.is(kIota) || op.is(kCumulative) || op.is(kReduce) || op.is(kScatter);
  // A backend's floats may differ from the evaluator's in the last place, unless every bit is
  // defined.
  constexpr Opcode kExact[] = {kConstant, kIota, kConvert, kAdd,    kSubtract, kMultiply, kDivide,
                               kFloor,    kCeil, kNegate,  kSelect, kMaximum,  kMinimum};
  const bool exact = Has(op, kMovesData) || std::ranges::count(kExact, op.opcode()) > 0;
  return plain && op.shape.is_array() && (exact || !IsFloat(op.type())) &&
         op.shape.element_count() <= kMostKnownElements;
}

}  // namespace

KnownValues::KnownValues(const Module& module) {
  for (const Computation* computation : module.ArrayComputations()) {
    for (const Instruction* op : computation->PostOrder()) {
      if (!op->is(Opcode::kWhile) && !op->is(Opcode::kConditional)) continue;
      for (const Computation* callee : op->called) {
        const auto [entry, is_only] = callers_.try_emplace(callee, op);
        if (!is_only) entry->second = nullptr;
      }
    }
  }
}

Instruction* KnownValues::SourceOf(const Instruction& op) const {
  if (op.is(Opcode::kShardingConstraint)) return op.operand(0);
  const auto found = callers_.find(&op.parent());
  if (found == callers_.end() || found->second == nullptr) return nullptr;
  const Instruction& caller = *found->second;
  const std::optional<int64_t> index = StateIndex(op);
  if (caller.is(Opcode::kWhile)) {
    const bool passes = index && HasFlatState(caller) && IsLoopInvariant(caller, *index);
    return passes ? caller.operand(0)->operand(*index) : nullptr;
  }
  Instruction* given =
      caller.operand(1 + (std::ranges::find(caller.called, &op.parent()) - caller.called.begin()));
  if (op.is(Opcode::kParameter)) return given;
  return index && given->is(Opcode::kTuple) ? given->operand(*index) : nullptr;
}

std::optional<Instructions> KnownValues::InputsOf(const Instruction& op) const {
  if (Instruction* source = SourceOf(op)) return Instructions{source};
  if (CanEvaluate(op)) return op.operands();
  return std::nullopt;
}

std::optional<Literal> KnownValues::Evaluate(const Instruction& op, InstructionSpan inputs) const {
  evaluator::Arrays arrays;
  for (const Instruction* input : inputs) {
    const std::optional<Literal>& array = values_.at(input);
    if (!array) return std::nullopt;
    arrays.push_back(*array);
  }
  if (SourceOf(op) != nullptr) return arrays[0];
  const absl::StatusOr<evaluator::Arrays> results = evaluator::EvaluateOp(op, std::move(arrays));
  return results.ok() ? std::optional(results->front()) : std::nullopt;
}

std::optional<Literal> KnownValues::Of(const Instruction& value) {
  // Nothing is evaluated until all that `value` depends on has been seen to be constant.
  std::vector<const Instruction*> pending = {&value}, order;
  absl::flat_hash_set<const Instruction*> entered, listed;
  while (!pending.empty()) {
    const Instruction* op = pending.back();
    if (values_.contains(op) || !entered.insert(op).second) {
      if (!values_.contains(op) && listed.insert(op).second) order.push_back(op);
      pending.pop_back();
      continue;
    }
    const std::optional<Instructions> inputs = InputsOf(*op);
    if (!inputs) return values_[&value] = std::nullopt;
    pending.insert(pending.end(), inputs->begin(), inputs->end());
  }
  for (const Instruction* op : order) {
    std::optional<Literal> array = Evaluate(*op, *InputsOf(*op));
    values_[op] = std::move(array);
  }
  return values_.at(&value);
}

}  // namespace meshloom::indexing
