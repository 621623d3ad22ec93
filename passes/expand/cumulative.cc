#include "passes/expand/cumulative.h"

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "passes/expand/expand_each.h"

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

Instructions AfterStarts(Builder& b, const Computation& combiner, InstructionSpan starts,
                         InstructionSpan totals) {
  if (IsIdentityFor(combiner, *starts[0])) return {totals[0]};
  Instructions arguments;
  for (Instruction* start : starts) {
    arguments.push_back(start->dims().empty() ? b.Broadcast(start, totals[0]->dims()) : start);
  }
  arguments.insert(arguments.end(), totals.begin(), totals.end());
  return ApplyElementwise(b, combiner, arguments);
}

absl::StatusOr<bool> ExpandCumulativeInits(Module& module, PassContext& /*context*/) {
  return ExpandEach(module, Opcode::kCumulative, ExpandInits);
}

}  // namespace meshloom
