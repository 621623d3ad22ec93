#include "passes/widen_half_sums.h"

#include <utility>

#include "ir/ops/factors.h"
#include "ir/rewrite.h"
#include "ir/wide_sums.h"

namespace meshloom {
namespace {

bool WidenSum(Builder& b, Instruction& op) {
  Instruction* wide = WidenedSum(op, b);
  if (wide != nullptr) ReplaceResults(b, op, ResultsOf(b, wide));
  return wide != nullptr;
}

bool WidenContraction(Builder& b, Instruction& dot) {
  if (!MayOverflowInParts(dot, dot.type())) return false;
  Instruction* wide = b.computation().AddClone(dot, dot.operands());
  wide->shape = dot.shape.WithType(ElementType::kF32);
  wide->hints.widened = true;
  dot.ReplaceWith(b.Convert(wide, dot.type()));
  return true;
}

bool NarrowContraction(Builder& b, Instruction& dot) {
  if (!std::exchange(dot.hints.widened, std::nullopt)) return false;
  if (dot.users().size() != 1 || !dot.users()[0]->is(Opcode::kConvert)) return true;
  Instruction& convert = *dot.users()[0];
  Instruction* narrow = b.computation().AddClone(dot, dot.operands());
  narrow->shape = convert.shape;
  convert.ReplaceWith(narrow);
  return true;
}

}  // namespace

absl::StatusOr<bool> WidenHalfSums(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (const Opcode opcode : {Opcode::kCumulative, Opcode::kReduce, Opcode::kScatter}) {
    MESHLOOM_ASSIGN(const bool widened, RewriteEach(module, opcode, WidenSum));
    changed |= widened;
  }
  MESHLOOM_ASSIGN(const bool dots, RewriteEach(module, kContraction, WidenContraction));
  return changed || dots;
}

absl::StatusOr<bool> NarrowWholeDots(Module& module, PassContext& /*context*/) {
  return RewriteEach(module, kContraction, NarrowContraction);
}

}  // namespace meshloom
