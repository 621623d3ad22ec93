#include "ir/wide_sums.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

Instruction* Widened(Builder& b, Instruction* x) {
  return IsNarrowFloat(x->type()) ? b.Convert(x, ElementType::kF32) : x;
}

// The same function of f32 values, in which only conversions round to a narrow type.
Computation* WideCombiner(const Computation& combiner, const Builder& outer) {
  Builder b(*outer.computation().parent().AddComputation(combiner.name), outer.origin());
  Instructions wide(combiner.id_bound());
  for (const Instruction* parameter : combiner.parameters()) {
    const ElementType type = parameter->type();
    wide[parameter->id()] =
        b.Parameter(Shape::Scalar(IsNarrowFloat(type) ? ElementType::kF32 : type), parameter->name);
  }
  for (const Instruction* op : combiner.PostOrder()) {
    if (op->is(Opcode::kParameter)) continue;
    const bool sees_type = op->is(Opcode::kConvert) || op->is(Opcode::kReducePrecision) ||
                           !(Has(*op, kElementwise) || op->is(Opcode::kTuple));
    Instructions operands;
    for (const Instruction* operand : op->operands()) {
      Instruction* x = wide[operand->id()];
      operands.push_back(sees_type ? b.Convert(x, operand->type()) : x);
    }
    wide[op->id()] = sees_type ? Widened(b, b.computation().AddClone(*op, operands))
                               : b.Add(op->opcode(), operands, op->attrs);
  }
  b.computation().set_root(wide[combiner.root()->id()]);
  return &b.computation();
}

// Whether a part of the sum would otherwise be stored in a narrow type, to its harm.
bool NeedsWidening(const Instruction& op) {
  const Computation& combiner = *op.called[0];
  const Instructions steps = combiner.PostOrder();
  const auto rounds = std::ranges::find_if(steps, [](const Instruction* step) {
    return IsNarrowFloat(step->type()) && IsFloatArithmetic(*step);
  });
  if (rounds == steps.end() || RoundingIn(op, 0) != Rounding::kAtTheEnd ||
      (op.is(Opcode::kScatter) && op.as<ScatterAttrs>().unique_indices)) {
    return false;
  }
  const bool runs = op.is(Opcode::kReduceWindow) ||
                    (op.is(Opcode::kCumulative) && op.operands().size() > op.shape.leaf_count());
  if (runs && !IsIdentityFor(combiner, *op.operands().back())) return true;
  return MayOverflowInParts(op, (*rounds)->type());
}

}  // namespace

bool MayOverflowInParts(const Instruction& op, ElementType type) {
  const Module& module = op.parent().parent();
  return !module.partitioned && module.device_count() > 1 && IsNarrowFloat(type) &&
         type != ElementType::kBF16;
}

Instruction* WidenedSum(const Instruction& op, Builder& b) {
  if (!NeedsWidening(op)) return nullptr;
  Instructions operands = op.operands();
  for (Instruction*& x : operands) x = Widened(b, x);
  Instruction* wide = b.Add(op.opcode(), operands, op.attrs, {WideCombiner(*op.called[0], b)});
  wide->name = op.name;
  Instructions results = ResultsOf(b, wide);
  const std::vector<Shape> declared = op.shape.Leaves();
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = b.Convert(results[i], declared[i].type());
  return AsResultOf(op, results, b);
}

}  // namespace meshloom
