#include "spmd/collectives/cancel_gathers.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "spmd/collectives/matching.h"

namespace meshloom {
namespace {

// For each device, the peer whose shard holds its slice. Makes `starts` relative to that shard.
std::optional<DevicePairs> FindOwners(const DeviceGroups& groups, int64_t shard, int64_t size,
                                      Dims& starts) {
  DevicePairs pairs;
  for (int64_t device = 0; device < starts.size(); ++device) {
    const int64_t group = groups.PlaceOf(device).group;
    if (group < 0 || starts[device] % shard + size > shard) return std::nullopt;
    pairs.push_back({groups.groups()[group][starts[device] / shard], device});
    starts[device] %= shard;
  }
  return pairs;
}

// Null if the gather is needed.
Instruction* ReadFromShard(const Instruction& slice, const Instruction& gather, Builder& builder) {
  std::optional<std::vector<Dims>> starts = StartsByDevice(slice);
  if (!starts || slice.shape.element_count() == 0) return nullptr;
  Instruction* shard = gather.operand(0);
  const int64_t dim = gather.as<CollectiveAttrs>().dimensions[0];
  std::optional<DevicePairs> pairs =
      FindOwners(GroupsInDeviceIds(gather), shard->dims()[dim], slice.dims()[dim], (*starts)[dim]);
  if (!pairs) return nullptr;
  if (std::ranges::all_of(*pairs, [](const DevicePair& p) { return p.source == p.target; })) {
    return SliceByDevice(builder, shard, *starts, slice.dims());
  }

  std::ranges::sort(*pairs, {}, &DevicePair::source);
  const bool one_to_one =
      std::ranges::adjacent_find(*pairs, {}, &DevicePair::source) == pairs->end();
  if (!one_to_one || !IsReadOnce(gather)) return nullptr;
  // Each sender cuts out what its receiver wants.
  Dims receivers;
  for (const DevicePair& pair : *pairs) receivers.push_back(pair.target);
  for (Dims& by_device : *starts) by_device = Pick(by_device, receivers);
  return builder.CollectivePermute(SliceByDevice(builder, shard, *starts, slice.dims()),
                                   *std::move(pairs));
}

}  // namespace

absl::StatusOr<bool> CancelGathers(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      if (!op->is(Opcode::kDynamicSlice) || !op->operand(0)->is(Opcode::kAllGather)) continue;
      Builder builder(*op->operand(0));
      Instruction* result = ReadFromShard(*op, *op->operand(0), builder);
      MESHLOOM_TRY(builder.status());
      if (result == nullptr) continue;
      op->ReplaceWith(result);
      changed = true;
    }
  }
  return changed;
}

}  // namespace meshloom
