#include "spmd/collectives/merge_reductions.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/ops/op_table.h"
#include "spmd/collectives/matching.h"

namespace meshloom {
namespace {

bool IsInnerNode(const Instruction& op, Opcode opcode) { return op.is(opcode) && IsReadOnce(op); }

// The terms of a tree of one commutative op, left to right.
Instructions TermsOf(const Instruction& top) {
  if (!Has(top, kCommutative)) return top.operands();
  Instructions terms;
  Instructions stack = {top.operand(1), top.operand(0)};
  while (!stack.empty()) {
    Instruction* next = stack.back();
    stack.pop_back();
    if (IsInnerNode(*next, top.opcode())) {
      stack.insert(stack.end(), {next->operand(1), next->operand(0)});
    } else {
      terms.push_back(next);
    }
  }
  return terms;
}

// Takes `term` out of its tree, leaving the rest as it was grouped.
void Drop(const Instruction& term) {
  Instruction* node = term.users()[0];
  Instruction* sibling = node->operand(node->operand(0) == &term ? 1 : 0);
  node->ReplaceWith(sibling);
  node->parent().Remove(node);
}

struct Term {
  Instruction* value = nullptr;
  PendingReduction reduction;
};

std::vector<std::vector<Term>> AlikeReductions(const Instruction& top) {
  const Opcode combiner = top.is(Opcode::kSubtract) ? Opcode::kAdd : top.opcode();
  std::vector<std::vector<Term>> sets;
  for (Instruction* value : TermsOf(top)) {
    std::optional<PendingReduction> reduction = ReductionEndingIn(value, combiner);
    if (!reduction) continue;
    auto alike = std::ranges::find_if(sets, [&](const std::vector<Term>& set) {
      return SameCollective(*set[0].reduction.collective, *reduction->collective);
    });
    (alike == sets.end() ? sets.emplace_back() : *alike).push_back({value, *std::move(reduction)});
  }
  std::erase_if(sets, [](const std::vector<Term>& set) { return set.size() < 2; });
  return sets;
}

// The merged reduction takes the place of the last term.
absl::StatusOr<bool> MergeTerms(const Instruction& top) {
  const std::vector<std::vector<Term>> sets = AlikeReductions(top);
  const Opcode opcode = top.opcode();
  Builder builder(top);
  for (const std::vector<Term>& set : sets) {
    Instruction* partial = set[0].reduction.Partial();
    for (size_t i = 1; i < set.size(); ++i) {
      partial = builder.Binary(opcode, partial, set[i].reduction.Partial());
      Drop(*set[i - 1].value);
    }
    set.back().value->ReplaceWith(set.back().reduction.Reduce(partial));
  }
  MESHLOOM_TRY(builder.status());
  return !sets.empty();
}

bool IsTop(const Instruction& op) {
  if (op.is(Opcode::kSubtract)) return true;
  return Has(op, kCommutative) && !(IsReadOnce(op) && op.users()[0]->is(op.opcode()));
}

}  // namespace

absl::StatusOr<bool> MergeReductions(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    // Only nodes at or before the one being visited are ever removed.
    for (Instruction* op : computation->PostOrder()) {
      if (!IsTop(*op)) continue;
      MESHLOOM_ASSIGN(const bool merged, MergeTerms(*op));
      changed |= merged;
    }
  }
  return changed;
}

}  // namespace meshloom
