#include "passes/cse.h"

#include <algorithm>
#include <climits>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include "ir/analysis/queries.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"
#include "passes/dce.h"

namespace meshloom {
namespace {

bool SameSpelling(const ShardingPtr& a, const ShardingPtr& b) {
  if (a == b || a == nullptr || b == nullptr) return a == b;
  return a->dims == b->dims && a->manual == b->manual && a->unreduced == b->unreduced &&
         (a->mesh == b->mesh || *a->mesh == *b->mesh);
}

// Whether a collective has a channel matters, but not which.
Attrs WithoutChannelNumber(const Instruction& op) {
  const auto renumbered = [](auto attrs) {
    if (attrs.channel_id) attrs.channel_id = 0;
    return Attrs(std::move(attrs));
  };
  if (op.is(Opcode::kCollectivePermute)) return renumbered(op.as<PermuteAttrs>());
  return Has(op, kCollective) ? renumbered(op.as<CollectiveAttrs>()) : op.attrs;
}

// What decides the value of an instruction.
struct Expression {
  const Instruction* op;
  Attrs attrs;
  Dims operands;  // Value numbers.

  bool operator==(const Expression& other) const {
    return op->opcode() == other.op->opcode() && operands == other.operands &&
           op->shape == other.op->shape && attrs == other.attrs && op->called == other.op->called &&
           op->hints == other.op->hints &&
           op->frontend_attributes == other.op->frontend_attributes &&
           std::ranges::equal(op->shardings, other.op->shardings, SameSpelling);
  }

  template <typename State>
  friend State AbslHashValue(State state, const Expression& e) {
    return State::combine(std::move(state), e.op->opcode(), e.op->type(), e.op->dims(),
                          e.attrs.Hash(), e.operands);
  }
};

bool MayBeShared(const Instruction& op) {
  switch (op.opcode()) {
    case Opcode::kConstant:
      return op.as<ConstantAttrs>().value.has_value();
    // A tuple belongs to the loop, branch or barrier that reads it, and an uninitialized array to
    // the updates that fill it. An array is fetched twice so as not to be held in between.
    case Opcode::kOptimizationBarrier:
    case Opcode::kParameter:
    case Opcode::kToDevice:
    case Opcode::kTuple:
    case Opcode::kUninitialized:
      return false;
    default:
      return !Has(op, kControlFlow) && !HasSideEffect(op);
  }
}

bool MayBeSharedAmongCopies(const Instruction& op) {
  if (op.is(Opcode::kOptimizationBarrier) || op.is(Opcode::kTuple)) return true;
  return Has(op, kControlFlow) ? !HasSideEffect(op) : MayBeShared(op);
}

// Before partitioning, arrays that are made from constants in at most `steps_apart` ops stay apart.
bool MergeInstructions(Computation& computation, bool (*may_be_shared)(const Instruction&),
                       int steps_apart) {
  const bool partitioned = computation.parent().partitioned.has_value();
  absl::flat_hash_map<Expression, Instruction*> first;
  Dims numbers(computation.id_bound());
  std::vector<int> steps(computation.id_bound());  // From constants, or 0 if it needs more.
  bool changed = false;
  for (Instruction* op : computation.PostOrder()) {
    numbers[op->id()] = op->id();
    if (!may_be_shared(*op)) continue;
    Expression expression = {op, WithoutChannelNumber(*op)};
    bool constant = op->shardings.empty() && !Has(*op, kDeviceDependent);
    int before = 0;
    for (const Instruction* operand : op->operands()) {
      expression.operands.push_back(numbers[operand->id()]);
      constant = constant && steps[operand->id()] > 0;
      before = std::max(before, steps[operand->id()]);
    }
    constant = constant && before < steps_apart;
    steps[op->id()] = constant ? before + 1 : 0;
    if (Has(*op, kCommutative)) std::ranges::sort(expression.operands);

    Instruction* original = first.try_emplace(std::move(expression), op).first->second;
    numbers[op->id()] = original->id();
    if (original == op || (!partitioned && constant && op->shape.rank() > 0)) continue;
    op->ReplaceWith(original);
    computation.Remove(op);
    changed = true;
  }
  return changed;
}

// Finds, for a combiner or comparator, the first one that was equal to it.
class ScalarComputations {
 public:
  Computation* Representative(Computation* computation) {
    Computation*& known = representatives_[computation];
    if (known != nullptr) return known;
    std::vector<Computation*>& similar = by_hash_[HashOf(*computation)];
    for (Computation* candidate : similar) {
      if (SameComputation(*candidate, *computation)) return known = candidate;
    }
    similar.push_back(computation);
    return known = computation;
  }

 private:
  static size_t HashOf(const Computation& computation) {
    size_t sum = 0;  // Does not depend on the order of the instructions.
    for (const Instruction* op : computation.PostOrder()) {
      sum += absl::HashOf(op->opcode(), op->type(), op->attrs.Hash());
    }
    return sum;
  }

  absl::flat_hash_map<const Computation*, Computation*> representatives_;
  absl::flat_hash_map<size_t, std::vector<Computation*>> by_hash_;
};

bool ShareCallees(const Computation& computation, ScalarComputations& scalars) {
  bool changed = false;
  for (Instruction* op : computation.PostOrder()) {
    if (Has(*op, kControlFlow) || op->is(Opcode::kFusion)) continue;
    for (Computation*& callee : op->called) {
      Computation* shared = scalars.Representative(callee);
      changed |= std::exchange(callee, shared) != shared;
    }
  }
  return changed;
}

}  // namespace

void MergeInlinedCopies(Computation& computation) {
  constexpr int kStepsApart = 6;
  for (Instruction* op : computation.PostOrder()) {
    if (op->is(Opcode::kGetTupleElement) && op->operand(0)->is(Opcode::kTuple)) {
      op->ReplaceWith(op->operand(0)->operand(op->as<TupleIndexAttrs>().index));
    }
  }
  MergeInstructions(computation, MayBeSharedAmongCopies, kStepsApart);
  RemoveDeadInstructions(computation);
}

absl::StatusOr<bool> EliminateCommonSubexpressions(Module& module, PassContext& /*context*/) {
  ScalarComputations scalars;
  bool changed = false;
  for (Computation* computation : module.PostOrder()) {
    changed |= ShareCallees(*computation, scalars);
    changed |= MergeInstructions(*computation, MayBeShared, INT_MAX);
  }
  return changed;
}

}  // namespace meshloom
