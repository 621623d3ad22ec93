#include "passes/import/order_effects.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "ir/builder.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

bool HoldsToken(const Shape& shape) {
  return std::ranges::any_of(shape.Leaves(), &Shape::is_token);
}

bool IsOrderedCall(const Instruction& op) {
  return op.is(Opcode::kCustomCall) &&
         (op.as<CustomCallAttrs>().has_side_effect || HoldsToken(op.shape) ||
          std::ranges::any_of(op.operands(), HoldsToken, &Instruction::shape));
}

// A computation with effects gets a token as one more parameter, and gives (result, token).
class EffectChains {
 public:
  explicit EffectChains(Module& module) : module_(module) {}

  absl::StatusOr<bool> Run() {
    for (Computation* computation : module_.PostOrder()) MESHLOOM_TRY(Chain(*computation));
    return !chained_.empty();
  }

 private:
  bool HasEffects(const Instruction& op) const {
    return IsOrderedCall(op) || std::ranges::any_of(op.called, [&](const Computation* callee) {
             return chained_.contains(callee);
           });
  }

  absl::Status Chain(Computation& computation) {
    Instructions effects = computation.PostOrder();
    std::erase_if(effects, [&](const Instruction* op) { return !HasEffects(*op); });
    if (effects.empty()) return absl::OkStatus();
    chained_.insert(&computation);

    Builder b(computation, effects[0]->origin);
    const bool is_entry = &computation == module_.entry();
    Instruction* token = is_entry ? b.Add(Opcode::kAfterAll, InstructionSpan())
                                  : b.Parameter(Shape::Scalar(ElementType::kToken), "token");
    for (Instruction* op : effects) {
      b.set_origin(op->origin);
      MESHLOOM_ASSIGN(Instruction * pair, WithToken(b, *op, token));
      pair->name = op->name;
      pair->hints = op->hints;
      pair->frontend_attributes = op->frontend_attributes;
      token = b.Element(pair, 1);
      op->ReplaceWith(b.Element(pair, 0));
      computation.Remove(op);
    }
    if (!is_entry) computation.set_root(b.Tuple({computation.root(), token}));
    return b.status();
  }

  // `op` again, after `token`. It gives its old result and the next token.
  absl::StatusOr<Instruction*> WithToken(Builder& b, const Instruction& op, Instruction* token) {
    Instructions operands = op.operands();
    if (op.is(Opcode::kWhile)) {
      Instruction* state = b.Tuple({operands[0], token});
      return b.Add(Opcode::kWhile, {state}, op.attrs,
                   {OnPair(b, op.called[0], state->shape, /*gives_token=*/false),
                    OnPair(b, op.called[1], state->shape)});
    }
    if (op.is(Opcode::kConditional)) {
      std::vector<Computation*> branches;
      for (Instruction*& operand : absl::MakeSpan(operands).subspan(1)) {
        operand = b.Tuple({operand, token});
        branches.push_back(OnPair(b, op.called[branches.size()], operand->shape));
      }
      return b.Add(Opcode::kConditional, operands, op.attrs, branches);
    }
    operands.push_back(token);
    if (op.is(Opcode::kCall) || op.is(Opcode::kFusion)) {
      return b.Add(op.opcode(), operands, op.attrs, op.called);
    }
    if (!op.is(Opcode::kCustomCall)) {
      return op.Error(
          NotSupported("side effects inside a ", Info(op.opcode()).name, " are not supported"));
    }
    CustomCallAttrs attrs = op.as<CustomCallAttrs>();
    attrs.has_side_effect = true;
    return b.Add(Opcode::kCustomCall, Shape::Tuple({op.shape, token->shape}), operands,
                 std::move(attrs), op.called);
  }

  // Calls `callee` on the first of a `pair` of a value and a token.
  Computation* OnPair(const Builder& outer, Computation* callee, const Shape& pair,
                      bool gives_token = true) {
    Builder b(*module_.AddComputation(callee->name), outer.origin());
    Instruction* parameter = b.Parameter(pair, callee->parameters()[0]->name);
    Instruction* value = b.Element(parameter, 0);
    Instruction* token = b.Element(parameter, 1);
    Instruction* result = chained_.contains(callee)
                              ? b.Add(Opcode::kCall, {value, token}, {}, {callee})
                              : b.Tuple({b.Add(Opcode::kCall, {value}, {}, {callee}), token});
    b.computation().set_root(gives_token ? result : b.Element(result, 0));
    return &b.computation();
  }

  Module& module_;
  absl::flat_hash_set<const Computation*> chained_;
};

}  // namespace

absl::StatusOr<bool> OrderEffects(Module& module, PassContext& /*context*/) {
  return EffectChains(module).Run();
}

}  // namespace meshloom
