#include "passes/widen_half_sums.h"

#include "ir/factors.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

bool WidenSum(Builder& b, Instruction& op) {
  const std::optional<Opcode> combiner = MonoidOf(op);
  if (!IsNarrowFloat(op.type()) || op.type() == ElementType::kBF16 ||
      (combiner != Opcode::kAdd && combiner != Opcode::kMultiply) ||
      (op.is(Opcode::kScatter) && op.as<ScatterAttrs>().unique_indices)) {
    return false;
  }
  Instructions operands = op.operands();
  for (Instruction*& x : operands) {
    if (x->type() == op.type()) x = b.Convert(x, ElementType::kF32);
  }
  Instruction* wide =
      b.Add(op.opcode(), operands, op.attrs, {b.Combiner(*combiner, ElementType::kF32)});
  wide->name = op.name;
  op.ReplaceWith(b.Convert(wide, op.type()));
  return true;
}

}  // namespace

absl::StatusOr<bool> WidenHalfSums(Module& module, PassContext& /*context*/) {
  if (module.partitioned || module.device_count() == 1) return false;
  bool changed = false;
  for (const Opcode opcode : {Opcode::kCumulative, Opcode::kReduce, Opcode::kScatter}) {
    MESHLOOM_ASSIGN(const bool widened, RewriteEach(module, opcode, WidenSum));
    changed |= widened;
  }
  return changed;
}

}  // namespace meshloom
