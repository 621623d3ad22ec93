#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/mesh/sharding.h"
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

// to-local(to-global(x)) => x. Autodiff passes values so from one shard_map to the next, and the
// edges would hide attention's scores from their gradient.
Instruction* BetweenShardMaps(const Instruction& op, Builder& /*b*/) {
  const Instruction* global = OperandIf(op, Opcode::kToGlobal);
  if (global == nullptr || global->attrs != op.attrs) return nullptr;
  const Sharding &from = *global->shardings[0], &to = *op.shardings[0];
  const bool same = *from.mesh == *to.mesh && from.dims == to.dims && from.manual == to.manual &&
                    from.unreduced.empty() && to.unreduced.empty();
  int64_t devices = 1;
  for (const int64_t axis : op.as<ManualAttrs>().axes) devices *= to.mesh->axes[axis].size;
  // Otherwise it also says that some devices have the same, or how other axes split it.
  int64_t tiles = 1;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) tiles *= to.TileCount(dim);
  const bool only_stacks =
      tiles == devices && global->shape.element_count() == devices * op.shape.element_count();
  return same && only_stacks ? global->operand(0) : nullptr;
}

}  // namespace

Rules CollectiveRules() {
  return {{OpsWith(kCollective), WithoutPeers}, {{Opcode::kToLocal}, BetweenShardMaps}};
}

}  // namespace meshloom::simplify
