#include "spmd/overlap/unroll_rings.h"

#include <optional>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "spmd/overlap/ring.h"

namespace meshloom {
namespace {

absl::Status Unroll(Instruction& loop, const CountedLoop& counted) {
  Builder builder(loop);
  Instruction* state = loop.operand(0);
  for (int64_t trip = 1; trip <= counted.trips; ++trip) {
    state = InlineInto(loop.parent(), *loop.called[1], {state});
    const Shape counter = state->operand(counted.index)->shape;
    state->SetOperand(counted.index,
                      builder.FillInteger(counter, counted.start + trip * counted.step));
  }
  loop.ReplaceWith(state);
  loop.parent().Remove(&loop);
  return builder.status();
}

}  // namespace

absl::StatusOr<bool> UnrollRings(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      if (!op->is(Opcode::kWhile) || !op->as<WhileAttrs>().ring) continue;
      const std::optional<CountedLoop> counted = AsCountedLoop(*op);
      if (!counted || counted->trips >= overlap::kMaxUnrolledRing) continue;
      MESHLOOM_TRY(Unroll(*op, *counted));
      changed = true;
    }
  }
  return changed;
}

}  // namespace meshloom
