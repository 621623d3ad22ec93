#include "passes/expand_cumulative_inits.h"

#include "ir/analysis/queries.h"
#include "ir/partial_reduce.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

Instruction* ExpandInits(const Instruction& op, Builder& b) {
  const InstructionSpan operands = op.operands();
  const size_t count = op.shape.leaf_count();
  if (operands.size() == count) return nullptr;
  Instruction* totals = b.Add(Opcode::kCumulative, operands.first(count), op.attrs, op.called);
  return AsResultOf(op, AfterStarts(b, *op.called[0], operands.last(count), ResultsOf(b, totals)),
                    b);
}

}  // namespace

absl::StatusOr<bool> ExpandCumulativeInits(Module& module, PassContext& /*context*/) {
  return ExpandEach(module, Opcode::kCumulative, ExpandInits);
}

}  // namespace meshloom
