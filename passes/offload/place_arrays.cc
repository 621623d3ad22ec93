#include "passes/offload/place_arrays.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include "ir/analysis/memory_spaces.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

Instruction* CopyOf(Builder& b, Instruction* array, bool to_host) {
  Instruction* copy = b.Unary(to_host ? Opcode::kToHost : Opcode::kToDevice, array);
  // A result's declared sharding is that of its last instruction.
  return array->is(Opcode::kShardingConstraint) ? b.computation().AddClone(*array, {copy}) : copy;
}

// One sweep over a module. A copy that it adds to a shared body moves the arrays of the body's
// other callers, which the next sweep sees.
class CopyInserter {
 public:
  explicit CopyInserter(Module& module) : module_(module), spaces_(module) {}

  absl::StatusOr<bool> Run() {
    if (!spaces_.AnyOnHost() && module_.host_results.empty()) return false;
    for (Computation* computation : module_.ArrayComputations()) {
      for (Instruction* op : computation->PostOrder()) {
        PlaceOperands(*op);
        PlaceRootsOf(*op);
      }
    }
    PlaceRoot(*module_.entry(),
              [&](int64_t result) { return Contains(module_.host_results, result); });
    MESHLOOM_TRY(status_);
    return changed_;
  }

 private:
  // Whether an array, or this element of a tuple, is wanted on the host.
  using Wanted = absl::FunctionRef<bool(int64_t element)>;

  void PlaceOperands(Instruction& op) {
    if (Has(op, kHostCopy) || op.is(Opcode::kTuple) || op.is(Opcode::kGetTupleElement) ||
        op.is(Opcode::kOptimizationBarrier)) {
      return;
    }
    for (size_t slot = 0; slot < op.operands().size(); ++slot) {
      const Instructions fed = ParametersFedBy(op, slot);
      Instruction* placed = Placed(op.operand(slot), op, [&](int64_t element) {
        return fed.empty() ? TakesHostOperand(op, slot) && spaces_.OnHost(op)
                           : spaces_.OnHost(*fed.back(), element);
      });
      if (placed != op.operand(slot)) op.SetOperand(slot, placed);
    }
  }

  void PlaceRootsOf(const Instruction& op) {
    if (!Has(op, kControlFlow)) return;
    for (size_t i = 0; i < op.called.size(); ++i) {
      const bool is_condition = op.is(Opcode::kWhile) && i == 0;
      PlaceRoot(*op.called[i],
                [&](int64_t element) { return !is_condition && spaces_.OnHost(op, element); });
    }
  }

  void PlaceRoot(Computation& computation, Wanted on_host) {
    // The root that this may leave is new to `spaces_`.
    if (!rooted_.insert(&computation).second) return;
    computation.set_root(Placed(computation.root(), *computation.root(), on_host));
  }

  Instruction* Placed(Instruction* value, const Instruction& reader, Wanted on_host) {
    Dims misplaced;
    for (int64_t i = 0; i < value->shape.leaf_count(); ++i) {
      if (spaces_.OnHost(*value, i) != on_host(i)) misplaced.push_back(i);
    }
    if (misplaced.empty()) return value;
    Builder b(reader);
    Instructions arrays = ResultsOf(b, value);
    for (const int64_t i : misplaced) {
      Instruction*& copy = copies_[arrays[i]];
      if (copy == nullptr) copy = CopyOf(b, arrays[i], on_host(i));
      arrays[i] = copy;
    }
    Instruction* placed = AsResultOf(*value, arrays, b);
    if (value->shape.is_tuple()) placed->shardings = value->shardings;
    status_.Update(b.status());
    changed_ = true;
    return placed;
  }

  Module& module_;
  const MemorySpaces spaces_;
  absl::flat_hash_map<const Instruction*, Instruction*> copies_;
  absl::flat_hash_set<const Computation*> rooted_;
  absl::Status status_;
  bool changed_ = false;
};

bool Insert(Dims& sorted, int64_t number) {
  if (Contains(sorted, number)) return false;
  sorted.insert(std::ranges::upper_bound(sorted, number), number);
  return true;
}

// JAX's text says nothing of its arguments' and results' memories, but it donates only within one.
bool InferHostArrays(Module& module) {
  bool changed = false;
  const MemorySpaces spaces(module);
  const Instruction& root = *module.entry()->root();
  for (int64_t i = 0; i < root.shape.leaf_count(); ++i) {
    if (spaces.OnHost(root, i)) changed |= Insert(module.host_results, i);
  }
  for (const auto& [argument, result] : module.donations) {
    if (result < 0) continue;
    if (Contains(module.host_results, result)) changed |= Insert(module.host_arguments, argument);
    if (Contains(module.host_arguments, argument)) changed |= Insert(module.host_results, result);
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> InsertHostCopies(Module& module) {
  bool changed = false;
  for (bool more = true; more; changed |= more) {
    MESHLOOM_ASSIGN(more, CopyInserter(module).Run());
  }
  // Last, since such a copy may have been all that put a loop's state on the host.
  const MemorySpaces spaces(module);
  MESHLOOM_ASSIGN(const bool removed,
                  RewriteEach(module, kHostCopy, [&](Builder& b, Instruction& copy) {
                    if (spaces.OnHost(*copy.operand(0)) != copy.is(Opcode::kToHost)) return false;
                    copy.ReplaceWith(copy.operand(0));
                    b.computation().Remove(&copy);
                    return true;
                  }));
  return changed || removed;
}

absl::StatusOr<bool> PlaceArrays(Module& module, PassContext& /*context*/) {
  bool inferred = false;
  while (InferHostArrays(module)) inferred = true;
  MESHLOOM_ASSIGN(const bool inserted, InsertHostCopies(module));
  return inferred || inserted;
}

}  // namespace meshloom
