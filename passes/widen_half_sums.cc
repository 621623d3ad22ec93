#include "passes/widen_half_sums.h"

#include <algorithm>

#include "ir/ops/factors.h"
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

bool MayOverflowInParts(const Instruction& op, ElementType type) {
  const Module& module = op.parent().parent();
  return !module.partitioned && module.device_count() > 1 && IsNarrowFloat(type) &&
         type != ElementType::kBF16;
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

bool WidenSum(Builder& b, Instruction& op) {
  if (!NeedsWidening(op)) return false;
  Instructions operands = op.operands();
  for (Instruction*& x : operands) x = Widened(b, x);
  Instruction* wide = b.Add(op.opcode(), operands, op.attrs, {WideCombiner(*op.called[0], b)});
  wide->name = op.name;
  Instructions results = ResultsOf(b, wide);
  const std::vector<Shape> declared = op.shape.Leaves();
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = b.Convert(results[i], declared[i].type());
  ReplaceResults(b, op, results);
  return true;
}

// Tells our convert from one in the program, which no epilogue may see past.
constexpr char kWidenedAttribute[] = "meshloom_widened";

bool WidenContraction(Builder& b, Instruction& dot) {
  if (!MayOverflowInParts(dot, dot.type())) return false;
  Instruction* wide = b.computation().AddClone(dot, dot.operands());
  wide->shape = dot.shape.WithType(ElementType::kF32);
  wide->frontend_attributes.emplace_back(kWidenedAttribute, "true");
  dot.ReplaceWith(b.Convert(wide, dot.type()));
  return true;
}

bool NarrowContraction(Builder& b, Instruction& dot) {
  const auto is_mark = [](const auto& attribute) { return attribute.first == kWidenedAttribute; };
  if (std::erase_if(dot.frontend_attributes, is_mark) == 0) return false;
  if (dot.users().size() != 1 || !dot.users()[0]->is(Opcode::kConvert)) return true;
  Instruction& convert = *dot.users()[0];
  Instruction* narrow = b.computation().AddClone(dot, dot.operands());
  narrow->shape = convert.shape;
  convert.ReplaceWith(narrow);
  return true;
}

absl::StatusOr<bool> RewriteAll(Module& module, std::initializer_list<Opcode> opcodes,
                                RewriteFunction rewrite) {
  bool changed = false;
  for (const Opcode opcode : opcodes) {
    MESHLOOM_ASSIGN(const bool rewrote, RewriteEach(module, opcode, rewrite));
    changed |= rewrote;
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> WidenHalfSums(Module& module, PassContext& /*context*/) {
  MESHLOOM_ASSIGN(const bool sums, RewriteAll(module,
                                              {Opcode::kCumulative, Opcode::kReduce,
                                               Opcode::kReduceWindow, Opcode::kScatter},
                                              WidenSum));
  MESHLOOM_ASSIGN(const bool dots,
                  RewriteAll(module, {Opcode::kDot, Opcode::kRaggedDot}, WidenContraction));
  return sums || dots;
}

absl::StatusOr<bool> NarrowWholeDots(Module& module, PassContext& /*context*/) {
  return RewriteAll(module, {Opcode::kDot, Opcode::kRaggedDot}, NarrowContraction);
}

}  // namespace meshloom
