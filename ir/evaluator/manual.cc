// to-local and to-global, on devices that otherwise hold whole arrays. Only the manual axes
// split anything here, so a `shard_map` is evaluated with no help from the partitioner.

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "ir/evaluator/values.h"
#include "ir/mesh/sharding.h"
#include "ir/mesh/shards.h"

namespace meshloom::evaluator {
namespace {

// Who shares one global array, and how: member i of a team is device i of `spec`.
struct Teams {
  DeviceGroups groups;
  ArraySpec spec;
};

Teams TeamsOf(const Instruction& op, const Shape& global) {
  const Sharding& sharding = *op.shardings[0];
  auto team_mesh = std::make_shared<Mesh>();
  Axes varying;
  const auto manual_part = [&](const Axes& axes) {
    Axes part;
    for (const AxisRef& ref : axes) {
      if (!Contains(op.as<ManualAttrs>().axes, ref.axis)) continue;
      varying.push_back(ref);
      part.push_back({.axis = static_cast<int>(team_mesh->axes.size()), .size = ref.size});
      team_mesh->axes.push_back({.size = ref.size});
    }
    return part;
  };
  auto within = std::make_shared<Sharding>();
  for (const DimSharding& dim : sharding.dims) within->dims.push_back({manual_part(dim.axes)});
  within->unreduced = manual_part(sharding.unreduced);
  team_mesh->devices = Sequence(0, AxesSize(varying));
  within->mesh = team_mesh;
  return {varying.empty() ? DeviceGroups() : sharding.mesh->GroupsAlong(varying),
          {op.name, global, within}};
}

}  // namespace

absl::StatusOr<PerDevice> EvaluateManualEdge(const Instruction& op, const PerDevice& operand,
                                             DimSpan running) {
  const bool entering = op.is(Opcode::kToLocal);
  const Teams teams = TeamsOf(op, entering ? op.operand(0)->shape : op.shape);
  if (teams.groups.empty()) return operand;

  PerDevice result(operand.size());
  std::map<std::pair<PerDevice, int64_t>, ValuePtr> known;
  for (int64_t device : running) {
    // A device outside the mesh follows the first one in it.
    const DeviceGroups::Place place = teams.groups.PlaceOf(device);
    const int64_t rank = entering ? std::max<int64_t>(place.rank, 0) : 0;
    PerDevice inputs = {operand[device]};
    if (!entering) {
      inputs.clear();
      for (int64_t member : teams.groups.groups()[std::max<int64_t>(place.group, 0)]) {
        if (member >= operand.size() || operand[member] == nullptr) {
          return NeverArrives(device, member);
        }
        inputs.push_back(operand[member]);
      }
    }
    ValuePtr& value = known[{inputs, rank}];
    if (value == nullptr && entering) {
      value = ArrayValue(ExtractShard(inputs[0]->array, teams.spec, rank, kPoisonByte));
    } else if (value == nullptr) {
      Arrays shards;
      for (const ValuePtr& input : inputs) shards.push_back(input->array);
      MESHLOOM_ASSIGN(Literal whole, AssembleShards(shards, teams.spec, /*check_copies=*/false));
      value = ArrayValue(std::move(whole));
    }
    result[device] = value;
  }
  return result;
}

}  // namespace meshloom::evaluator
