#include "spmd/collectives/loops.h"

#include <algorithm>
#include <optional>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

bool Repeats(const Instruction& op) {
  if (!op.is(Opcode::kWhile) || op.as<WhileAttrs>().ring) return false;
  const std::optional<CountedLoop> counted = AsCountedLoop(op);
  return (!counted || counted->trips > 1) && HasFlatState(op);
}

}  // namespace

std::vector<RepeatingLoop> RepeatingLoops(const Module& module) {
  std::vector<RepeatingLoop> loops;
  for (const Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      if (Repeats(*op)) loops.push_back({op});
    }
  }
  return loops;
}

Instructions ReadersOf(const Instruction& tuple, int64_t index) {
  Instructions readers = tuple.users();
  std::erase_if(
      readers, [&](const Instruction* user) { return user->as<TupleIndexAttrs>().index != index; });
  return readers;
}

int64_t LoopMemoryBudget(const PassContext& context) {
  // A limit is a hard cap, which matters more than any saving.
  if (context.options.memory_limit) return 0;
  constexpr int64_t kWhenUnknown = int64_t{256} << 20;
  return context.target.memory_bytes > 0 ? context.target.memory_bytes / 64 : kWhenUnknown;
}

}  // namespace meshloom
