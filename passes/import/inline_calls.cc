#include "passes/import/inline_calls.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>

#include "ir/limits.h"
#include "ir/ops/op_table.h"
#include "passes/cse.h"

namespace meshloom {
namespace {

bool IsInlined(const Instruction& op) { return op.is(Opcode::kCall) || op.is(Opcode::kFusion); }

// A few lines of calls can stand for exponentially many instructions, so count before copying.
absl::Status CheckGrowth(const Module& module) {
  absl::flat_hash_map<const Computation*, int64_t> sizes;
  int64_t copied = 0;
  for (const Computation* computation : module.PostOrder()) {
    int64_t size = 0;
    for (const Instruction* op : computation->PostOrder()) {
      ++size;
      if (!IsInlined(*op) && !Has(*op, kControlFlow)) continue;
      for (const Computation* callee : op->called) {
        size += sizes[callee];
        copied += sizes[callee];
      }
      // A body is copied once more for each level of calls above it; allow for a few.
      if (size > kMaxInstructions || copied > 4 * kMaxInstructions) {
        return op->Error(BadInput("with its calls inlined, the module is past the limit of ",
                                  kMaxInstructions, " instructions"));
      }
    }
    sizes[computation] = size;
  }
  return absl::OkStatus();
}

// JAX exports a function once, however often it is called, so its ops do not say from where. This
// completes the origins of those from `first_id` on.
void PlaceUnder(const Instruction& call, const Computation& computation, int first_id) {
  constexpr size_t kLongestName = 512;
  if (call.origin == nullptr || (call.origin->user_file.empty() && call.origin->op_name.empty())) {
    return;
  }
  const Origin& outer = *call.origin;
  const Author caller = AuthorOf(outer.user_file);
  for (int id = first_id; id < computation.id_bound(); ++id) {
    Instruction* op = computation.Find(id);
    if (op == nullptr || op->origin == nullptr) continue;
    Origin origin = *op->origin;
    if (IsInlined(call) && !outer.op_name.empty() && !origin.op_name.empty() &&
        !absl::StartsWith(origin.op_name, outer.op_name) &&
        outer.op_name.size() + origin.op_name.size() < kLongestName) {
      origin.op_name = absl::StrCat(outer.op_name, "/", origin.op_name);
    }
    if (AuthorOf(origin.user_file) > caller) {
      origin.user_file = outer.user_file;
      origin.user_line = outer.user_line;
    }
    op->origin = std::make_shared<const Origin>(std::move(origin));
  }
}

// Callers first, so that a place reaches the innermost loop.
void PlaceBodies(const Module& module) {
  for (const Computation* caller : std::views::reverse(module.PostOrder())) {
    for (const Instruction* op : caller->PostOrder()) {
      if (!Has(*op, kControlFlow)) continue;
      for (const Computation* body : op->called) PlaceUnder(*op, *body, /*first_id=*/0);
    }
  }
}

void InlineCallsOf(Computation& caller) {
  for (Instruction* call : caller.PostOrder()) {
    if (!IsInlined(*call)) continue;
    const int first_id = caller.id_bound();
    call->ReplaceWith(InlineInto(caller, *call->called[0], call->operands()));
    PlaceUnder(*call, caller, first_id);
    caller.Remove(call);
  }
}

// Callees first. One that outgrows the whole module holds copies of the same code, so from then on
// those that compute the same value are merged before they are copied again.
absl::StatusOr<bool> InlineAll(Module& module) {
  const std::vector<Computation*> computations = module.PostOrder();
  absl::flat_hash_map<const Computation*, int64_t> sizes;
  int64_t written = 0;
  for (const Computation* each : computations) written += sizes[each] = each->PostOrder().size();
  // Past this much copying, merging is not what will keep the module within the limit.
  const int64_t patience =
      std::clamp<int64_t>(written * 4 * kMaxNesting, 1 << 17, kMaxInstructions);
  int64_t copied = 0;
  bool checked = false, merging = false;
  for (Computation* caller : computations) {
    int64_t copies = 0;
    for (const Instruction* op : caller->PostOrder()) {
      if (IsInlined(*op)) copies += sizes[op->called[0]];
    }
    if (copies == 0) continue;
    copied += copies;
    if (copied > patience && !std::exchange(checked, true)) MESHLOOM_TRY(CheckGrowth(module));
    InlineCallsOf(*caller);
    merging |= copies > written && caller != module.entry();
    if (merging) MergeInlinedCopies(*caller);
    sizes[caller] = caller->PostOrder().size();
  }
  return copied > 0;
}

bool UnshareControlFlow(Module& module) {
  absl::flat_hash_map<const Computation*, int64_t> uses;
  const auto count_uses_in = [&](const Computation& caller) {
    for (const Instruction* op : caller.PostOrder()) {
      for (const Computation* callee : op->called) ++uses[callee];
    }
  };
  std::vector<Computation*> pending = module.PostOrder();
  for (const Computation* computation : pending) count_uses_in(*computation);

  bool changed = false;
  while (!pending.empty()) {
    const Computation* caller = pending.back();
    pending.pop_back();
    for (Instruction* op : caller->PostOrder()) {
      if (!Has(*op, kControlFlow)) continue;
      for (Computation*& callee : op->called) {
        if (uses[callee] <= 1) continue;
        --uses[callee];
        callee = pending.emplace_back(module.CloneComputation(*callee));
        uses[callee] = 1;
        count_uses_in(*callee);
        changed = true;
      }
    }
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> InlineCalls(Module& module, PassContext& /*context*/) {
  MESHLOOM_ASSIGN(const bool inlined, InlineAll(module));
  module.RemoveUnreachableComputations();
  MESHLOOM_TRY(CheckGrowth(module));
  const bool unshared = UnshareControlFlow(module);
  PlaceBodies(module);
  return unshared || inlined;
}

}  // namespace meshloom
