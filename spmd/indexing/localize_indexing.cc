#include "spmd/indexing/localize_indexing.h"

#include <algorithm>

#include "ir/dead_code.h"
#include "spmd/indexing/respelling.h"
#include "spmd/propagation/propagate_shardings.h"

namespace meshloom::indexing {
namespace {

// Each round's rewrites let shardings spread further, to the ops that come next.
constexpr int kMostRounds = 12;

using Respell = Instruction* (*)(const Respelling&);

Respell RespellerOf(const Instruction& op) {
  const auto is_empty = [](const Instruction* x) {
    return x->shape.is_array() && x->shape.element_count() == 0;
  };
  if (!op.shape.is_array() || is_empty(&op) || std::ranges::any_of(op.operands(), is_empty))
    return nullptr;
  if (op.is(Opcode::kGather)) return RespellGather;
  if (op.is(Opcode::kScatter)) return RespellScatter;
  if (op.is(Opcode::kDynamicSlice)) return RespellDynamicSlice;
  if (op.is(Opcode::kDynamicUpdateSlice)) return RespellDynamicUpdateSlice;
  if (op.is(Opcode::kSlice)) return RespellSlice;
  return op.is(Opcode::kWindows) ? RespellWindows : nullptr;
}

absl::StatusOr<bool> RespellOnce(Module& module) {
  MESHLOOM_ASSIGN(TileCounts expected, ExpectedTileCounts(module));
  const auto tiles = [&](const Instruction& operand, int64_t dim) -> int64_t {
    const auto found = expected.find(&operand);
    return found != expected.end() ? found->second[dim] : 1;
  };
  KnownValues known(module);
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      const Respell respell = RespellerOf(*op);
      if (respell == nullptr) continue;
      Builder builder(*op);
      Instruction* respelled = respell({*op, builder, known, tiles});
      MESHLOOM_TRY(op->Error(builder.status()));
      if (respelled == nullptr) continue;
      op->ReplaceWith(respelled);
      if (const auto old = expected.find(op); old != expected.end()) {
        expected.try_emplace(respelled, Dims(old->second));
      }
      changed = true;
    }
  }
  if (!changed) return false;
  // What has been replaced would count as a reader, and keep slices from being folded.
  for (Computation* computation : module.ArrayComputations()) RemoveDeadInstructions(*computation);
  return true;
}

}  // namespace
}  // namespace meshloom::indexing

namespace meshloom {

absl::StatusOr<bool> LocalizeIndexing(Module& module, PassContext& /*context*/) {
  if (module.partitioned || module.device_count() == 1) return false;
  int rounds = 0;
  for (; rounds < indexing::kMostRounds; ++rounds) {
    MESHLOOM_ASSIGN(const bool changed, indexing::RespellOnce(module));
    if (!changed) break;
  }
  return rounds > 0;
}

}  // namespace meshloom
