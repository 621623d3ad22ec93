// An op that gives a nested value is changed to give a flat one, and `tuple` instructions rebuild
// the old value for its users. An op that takes a value picks the arrays out of it. The two meet,
// and the tuples in between die.

#include "passes/import/flatten_tuples.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "ir/builder.h"
#include "passes/dce.h"

namespace meshloom {
namespace {

enum class Role : uint8_t { kOther, kLoopCondition, kBodyOrBranch };

bool IsFlatTuple(const Shape& shape) {
  return shape.is_tuple() && std::ranges::none_of(shape.elements(), &Shape::is_tuple);
}

class Flattener {
 public:
  explicit Flattener(Computation& computation) : computation_(computation), builder_(computation) {}

  absl::StatusOr<bool> Run(Role role) {
    const int first_new_id = computation_.id_bound();
    for (Instruction* op : computation_.PostOrder()) {
      if (op->is(Opcode::kCall) || op->is(Opcode::kFusion)) {
        return op->Error(BadInput("flatten-tuples must follow inline-calls"));
      }
      builder_.set_origin(op->origin);
      op->is(Opcode::kParameter) ? VisitParameter(*op, role) : Visit(*op);
    }
    // Before the root, so that dead users do not make its tuple look shared.
    bool changed = RemoveDeadInstructions(computation_);
    Instruction* root = computation_.root();
    if (role == Role::kBodyOrBranch || !root->shape.is_array()) {
      builder_.set_origin(root->origin);
      Instructions leaves = LeavesOf(root);
      if (is_entry())
        std::erase_if(leaves, [](const Instruction* x) { return x->shape.is_token(); });
      if (!root->is(Opcode::kTuple) || root->operands() != leaves || !root->users().empty()) {
        computation_.set_root(builder_.Tuple(leaves));
      }
    }
    MESHLOOM_TRY(builder_.status());
    changed |= RemoveDeadInstructions(computation_);
    return changed || computation_.id_bound() > first_new_id;
  }

 private:
  bool is_entry() const { return &computation_ == computation_.parent().entry(); }

  static bool IsFlatTupleOp(const Instruction& value) {
    return value.is(Opcode::kTuple) && IsFlatTuple(value.shape);
  }

  void VisitParameter(Instruction& parameter, Role role) {
    if (role != Role::kOther) return FlattenResult(parameter);
    if (is_entry() && !parameter.shape.is_array()) SplitParameter(parameter);
  }

  void Visit(Instruction& op) {
    if (op.is(Opcode::kGetTupleElement) && op.operand(0)->is(Opcode::kTuple)) {
      op.ReplaceWith(op.operand(0)->operand(op.as<TupleIndexAttrs>().index));
    } else if (op.is(Opcode::kCopy) && !op.shape.is_array()) {
      op.ReplaceWith(op.operand(0));
    } else if (op.is(Opcode::kWhile) || op.is(Opcode::kOptimizationBarrier)) {
      FlattenOperand(op, 0);
      FlattenResult(op);
    } else if (op.is(Opcode::kConditional)) {
      for (size_t i = 1; i < op.operands().size(); ++i) FlattenOperand(op, i);
      FlattenResult(op);
    } else if (op.is(Opcode::kCustomCall)) {
      Instructions leaves;
      for (Instruction* operand : op.operands()) AppendLeaves(operand, leaves);
      op.SetOperands(leaves);
      if (op.shape.is_tuple()) FlattenResult(op);
    }
  }

  void AppendLeaves(Instruction* value, Instructions& leaves) {
    if (!value->shape.is_tuple()) leaves.push_back(value);
    for (size_t i = 0; i < value->shape.elements().size(); ++i) {
      AppendLeaves(builder_.Element(value, i), leaves);
    }
  }

  Instructions LeavesOf(Instruction* value) {
    Instructions leaves;
    AppendLeaves(value, leaves);
    return leaves;
  }

  void FlattenOperand(Instruction& op, int64_t i) {
    Instruction* value = op.operand(i);
    if (IsFlatTupleOp(*value) && value->users().size() == 1 && !value->is_root()) return;
    op.SetOperand(i, builder_.Tuple(LeavesOf(value)));
  }

  // A value of `shape`. `make` gives each leaf, by its number.
  Instruction* Nest(const Shape& shape, int64_t& leaf,
                    absl::FunctionRef<Instruction*(int64_t leaf, const Shape& shape)> make) {
    if (!shape.is_tuple()) return make(leaf++, shape);
    Instructions elements;
    for (const Shape& element : shape.elements()) elements.push_back(Nest(element, leaf, make));
    return builder_.Tuple(elements);
  }

  void FlattenResult(Instruction& op) {
    if (IsFlatTuple(op.shape)) return;
    // Takes the present users, so that they can be told from the ones added below.
    Instruction* nested = computation_.Add(Opcode::kCopy, op.shape, {&op});
    op.ReplaceWith(nested);
    op.shape = Shape::Tuple(op.shape.Leaves());
    op.shardings.clear();
    int64_t leaves = 0;
    nested->ReplaceWith(Nest(nested->shape, leaves, [&](int64_t leaf, const Shape& /*shape*/) {
      return builder_.Element(&op, leaf);
    }));
    computation_.Remove(nested);
  }

  // The new parameters are named as SignatureOf names the leaves.
  void SplitParameter(Instruction& tuple) {
    int64_t leaves = 0;
    tuple.ReplaceWith(Nest(tuple.shape, leaves, [&](int64_t leaf, const Shape& shape) {
      if (shape.is_token()) return builder_.Add(Opcode::kAfterAll, InstructionSpan());
      // Taking the tuple's number puts it just before the tuple.
      Instruction* parameter = builder_.Add(Opcode::kParameter, shape, {}, tuple.attrs);
      parameter->name = absl::StrCat(tuple.name, ".", leaf);
      if (!tuple.shardings.empty()) parameter->shardings = {tuple.shardings[leaf]};
      return parameter;
    }));
    computation_.Remove(&tuple);
  }

  Computation& computation_;
  Builder builder_;
};

}  // namespace

absl::StatusOr<bool> FlattenTuples(Module& module, PassContext& /*context*/) {
  const std::vector<Computation*> order = module.PostOrder();
  absl::flat_hash_map<const Computation*, Role> roles;
  for (const Computation* caller : order) {
    for (const Instruction* op : caller->PostOrder()) {
      if (!op->is(Opcode::kWhile) && !op->is(Opcode::kConditional)) continue;
      for (const Computation* callee : op->called) roles[callee] = Role::kBodyOrBranch;
      if (op->is(Opcode::kWhile)) roles[op->called[0]] = Role::kLoopCondition;
    }
  }
  bool changed = false;
  for (Computation* computation : order) {
    MESHLOOM_ASSIGN(const bool flattened, Flattener(*computation).Run(roles[computation]));
    changed |= flattened;
  }
  return changed;
}

}  // namespace meshloom
