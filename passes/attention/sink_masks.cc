#include "passes/attention/sink_masks.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "passes/attention/softmaxes.h"
#include "passes/dce.h"
#include "passes/repack.h"

namespace meshloom {
namespace {

// Elements of the tuple that is operand number `operand` of a loop, a conditional or a barrier.
struct Crossing {
  Instruction* op;
  int64_t operand;
  Dims elements;
};

// What goes into the softmaxes of a computation, and into those of the computations that it calls.
struct SoftmaxInputs {
  std::vector<Crossing> crossings;  // In PostOrder.
  Dims of_parameter;
};
using InputsByComputation = absl::flat_hash_map<const Computation*, Dims>;

Dims MarkedElements(const Instruction& tuple, const std::vector<char>& marked) {
  Dims elements;
  if (!tuple.shape.is_tuple() || tuple.is_root()) return elements;
  for (const Instruction* reader : tuple.users()) {
    if (!reader->is(Opcode::kGetTupleElement)) return {};
    if (marked[reader->id()]) elements.push_back(reader->as<TupleIndexAttrs>().index);
  }
  return elements;
}

// By id: the weights, and what is made of them on the way to a dot, as their gradient is.
std::vector<char> MarkWeights(InstructionSpan order) {
  std::vector<char> marked(order[0]->parent().id_bound());
  for (const Instruction* exponential : SoftmaxExponentials(order))
    marked[exponential->id()] = true;
  for (const Instruction* op : order) {
    if (!marked[op->id()]) continue;
    for (const Instruction* user : op->users()) marked[user->id()] |= ActsOnElements(*user);
  }
  return marked;
}

// The elements of operand `i` of `op` that a softmax reads as they are.
Dims WantedElements(const Instruction& op, int64_t i, const std::vector<char>& marked,
                    const InputsByComputation& callees) {
  if (!op.operand(i)->is(Opcode::kTuple)) return {};
  if (op.is(Opcode::kOptimizationBarrier)) return MarkedElements(op, marked);
  if (op.is(Opcode::kConditional)) return callees.at(op.called[i - 1]);
  if (!op.is(Opcode::kWhile) || op.as<WhileAttrs>().ring || !HasFlatState(op)) return {};
  Dims elements = callees.at(op.called[1]);
  std::erase_if(elements, [&](int64_t index) { return !IsLoopInvariant(op, index); });
  return elements;
}

SoftmaxInputs FindSoftmaxInputs(const Computation& computation,
                                const InputsByComputation& callees) {
  const Instructions order = computation.PostOrder();
  std::vector<char> marked = MarkWeights(order);
  SoftmaxInputs inputs;
  for (Instruction* op : std::views::reverse(order)) {
    const bool reads_operands = marked[op->id()] && ActsOnElements(*op);
    for (size_t i = 0; i < op->operands().size(); ++i) {
      marked[op->operand(i)->id()] |= reads_operands;
      Dims elements = WantedElements(*op, i, marked, callees);
      for (int64_t index : elements) marked[op->operand(i)->operand(index)->id()] = true;
      if (!elements.empty()) inputs.crossings.emplace_back(op, i, std::move(elements));
    }
  }
  std::ranges::reverse(inputs.crossings);
  if (computation.parameters().size() == 1) {
    inputs.of_parameter = MarkedElements(*computation.parameters()[0], marked);
  }
  return inputs;
}

// Decides which values to make again, and from which: the cut that carries the fewest bytes.
class Recipes {
 public:
  bool IsRemade(const Instruction& value) { return PriceOf(value, 0).ops > 0; }

  // Adds the arrays that `value` is made from to `sources`, unless they are there.
  void ListSources(Instruction* value, Instructions& sources) {
    if (IsRemade(*value)) {
      for (Instruction* operand : value->operands()) ListSources(operand, sources);
    } else if (std::ranges::count(sources, value) == 0) {
      sources.push_back(value);
    }
  }

  // `made` has a stand-in for each source, and gains one for each op.
  using StandIns = absl::flat_hash_map<const Instruction*, Instruction*>;
  static Instruction* Remake(const Instruction& value, StandIns& made, Computation& inside) {
    if (const auto found = made.find(&value); found != made.end()) return found->second;
    Instructions operands;
    for (const Instruction* x : value.operands()) operands.push_back(Remake(*x, made, inside));
    return made[&value] = inside.AddClone(value, operands);
  }

 private:
  // Counted as a tree. It bounds the recursion too, and leaves out random bits.
  static constexpr int kMostOps = 256;

  struct Price {
    int64_t bytes = 0;
    int ops = 0;
  };

  static bool IsCheap(const Instruction& op) {
    using enum Opcode;
    if (op.is(kConstant)) return SplatValue(op).has_value();
    // Masks by chunk or stride divide positions, and biases divide distances.
    if (Has(op, kElementwise))
      return !Has(op, kExpensive) || op.is(kDivide) || IsInteger(op.type());
    constexpr Opcode kFree[] = {kIota, kBroadcast, kReshape, kTranspose, kShardingConstraint};
    return std::ranges::count(kFree, op.opcode()) > 0;
  }

  Price PriceOf(const Instruction& value, int depth) {
    if (const auto found = prices_.find(&value); found != prices_.end()) return found->second;
    const Price carried = {.bytes = value.shape.byte_size()};
    if (depth == kMostOps || !IsCheap(value)) return prices_[&value] = carried;
    Price remade = {.ops = 1};
    for (const Instruction* operand : value.operands()) {
      const Price price = PriceOf(*operand, depth + 1);
      remade.bytes += price.bytes;
      remade.ops += price.ops;
    }
    const bool pays = 2 * remade.bytes <= carried.bytes && remade.ops <= kMostOps;
    return prices_[&value] = pays ? remade : carried;
  }

  absl::flat_hash_map<const Instruction*, Price> prices_;
};

// Puts the new form of the tuple in place of the one that `crossing` names.
absl::Status Cross(const Crossing& crossing, const Repacking& repacking) {
  Instruction& op = *crossing.op;
  Builder b(op);
  if (op.is(Opcode::kConditional)) {
    Instruction* tuple = Repacked(*op.operand(crossing.operand), repacking, b);
    Computation*& branch = op.called[crossing.operand - 1];
    branch = WithRepackedParameter(*branch, tuple->shape, repacking);
    op.SetOperand(crossing.operand, tuple);
    return b.status();
  }
  Instruction* repacked = op.is(Opcode::kWhile)
                              ? RepackedLoop(op, repacking, b)
                              : b.Add(op.opcode(), {Repacked(*op.operand(0), repacking, b)});
  repacked->name = op.name;
  ReplaceResults(b, op, Unpacked(repacked, op.shape.elements().size(), repacking, b)->operands());
  // It may have a side effect, and then would not count as dead.
  for (Instruction* reader : Instructions(op.users())) op.parent().Remove(reader);
  op.parent().Remove(&op);
  return b.status();
}

absl::StatusOr<bool> Sink(const Crossing& crossing) {
  const Instruction& tuple = *crossing.op->operand(crossing.operand);
  Recipes recipes;
  Dims dropped = crossing.elements;
  std::erase_if(dropped, [&](int64_t index) {
    return tuple.operand(index)->shape.rank() < 2 || !recipes.IsRemade(*tuple.operand(index));
  });
  if (dropped.empty()) return false;

  const Dims kept = Complement(tuple.operands().size(), dropped);
  Instructions sources;
  for (int64_t index : dropped) recipes.ListSources(tuple.operand(index), sources);
  const auto remake = [&](int64_t index, Instruction* repacked, Builder& b) {
    Recipes::StandIns made;
    for (size_t i = 0; i < sources.size(); ++i) {
      made[sources[i]] = b.Element(repacked, kept.size() + i);
    }
    return Recipes::Remake(*tuple.operand(index), made, b.computation());
  };
  MESHLOOM_TRY(Cross(crossing, {.kept = kept, .added = sources, .remake = remake}));
  return true;
}

}  // namespace

absl::StatusOr<bool> SinkMasks(Module& module, PassContext& context) {
  InputsByComputation callees;
  bool crosses = false;
  for (const Computation* computation : module.ArrayComputations()) {
    SoftmaxInputs inputs = FindSoftmaxInputs(*computation, callees);
    callees[computation] = std::move(inputs.of_parameter);
    crosses |= !inputs.crossings.empty();
  }
  if (!crosses) return false;

  // Callers first, so that a mask goes on from one loop into the next.
  bool changed = false;
  std::vector<Computation*> pending = {module.entry()};
  absl::flat_hash_set<const Computation*> seen;
  while (!pending.empty()) {
    Computation& computation = *pending.back();
    pending.pop_back();
    for (const Crossing& crossing : FindSoftmaxInputs(computation, callees).crossings) {
      MESHLOOM_ASSIGN(const bool sunk, Sink(crossing));
      changed |= sunk;
    }
    RemoveDeadInstructions(computation);
    for (const Instruction* op : computation.PostOrder()) {
      if (!Has(*op, kControlFlow)) continue;
      for (Computation* callee : op->called) {
        if (seen.insert(callee).second) pending.push_back(callee);
      }
    }
  }
  if (changed) MESHLOOM_TRY(RemoveDeadCode(module, context).status());
  return changed;
}

}  // namespace meshloom
