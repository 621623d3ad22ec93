#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

// Each device talks only to itself, as along a mesh axis of size 1. Propagation relies on this
// rule, since such an axis leaves no trace of the collective's shard_map.
Instruction* WithoutPeers(const Instruction& op, Builder& b) {
  const int64_t devices = op.parent().parent().device_count();
  if (op.is(Opcode::kCollectivePermute)) {
    const DevicePairs pairs = PairsInDeviceIds(op);
    const auto stays = [](const DevicePair& pair) { return pair.source == pair.target; };
    if (std::ranges::count_if(pairs, stays) != devices) return nullptr;
  } else if (GroupsInDeviceIds(op).groups().size() != devices) {
    return nullptr;
  }
  return AsResultOf(op, op.operands(), b);
}

}  // namespace

Rules CollectiveRules() { return {{OpsWith(kCollective), WithoutPeers}}; }

}  // namespace meshloom::simplify
