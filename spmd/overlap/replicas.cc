#include "spmd/overlap/replicas.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/mesh/sharding.h"
#include "ir/ops/op_table.h"

namespace meshloom::overlap {
namespace {

constexpr int kAllAlike = 0;

bool SpeltAlike(const Sharding& a, const Sharding& b) {
  return a.dims == b.dims && a.manual == b.manual && a.unreduced == b.unreduced &&
         (a.mesh == b.mesh || *a.mesh == *b.mesh);
}

}  // namespace

Replicas::Replicas(const Module& module) : devices_(module.device_count()) {
  Classify([](int64_t /*device*/) { return Dims(); });  // kAllAlike
  std::vector<Leaves> parameters;
  const std::vector<ArraySpec> arguments = SignatureOf(module).arguments;
  std::vector<size_t> distinct;  // Models have many arguments and few shardings.
  for (const ArraySpec& argument : arguments) {
    const Sharding* sharding = argument.sharding.get();
    if (sharding == nullptr || sharding->mesh->devices.empty()) {
      parameters.push_back({kAllAlike});
      continue;
    }
    const auto same = std::ranges::find_if(
        distinct, [&](size_t i) { return SpeltAlike(*arguments[i].sharding, *sharding); });
    if (same != distinct.end()) {
      parameters.push_back(parameters[*same]);
      continue;
    }
    distinct.push_back(parameters.size());
    const bool own = !sharding->manual.empty() || !sharding->unreduced.empty();
    parameters.push_back({Classify([&](int64_t device) {
      return own ? Dims{device} : sharding->TileOf(device).value_or(Dims{-1});
    })});
  }
  Visit(*module.entry(), parameters);
}

bool Replicas::AllWithin(const Instruction& value, const DeviceGroups& groups) const {
  const auto found = values_.find(&value);
  return found != values_.end() && std::ranges::all_of(groups.groups(), [&](const Dims& group) {
           const Dims classes = Pick(*class_of_[found->second[0]], group);
           return std::ranges::count(classes, classes[0]) == std::ssize(classes);
         });
}

bool Replicas::AnyWithin(const Instruction& value, const DeviceGroups& groups) const {
  const auto found = values_.find(&value);
  if (found == values_.end()) return false;
  return std::ranges::any_of(groups.groups(), [&](const Dims& group) {
    Dims classes = Pick(*class_of_[found->second[0]], group);
    std::ranges::sort(classes);
    return std::ranges::adjacent_find(classes) != classes.end();
  });
}

Replicas::Classes Replicas::Classify(absl::FunctionRef<Dims(int64_t)> key) {
  absl::flat_hash_map<Dims, int64_t> seen;
  Dims classes;
  for (int64_t device = 0; device < devices_; ++device) {
    classes.push_back(seen.try_emplace(key(device), seen.size()).first->second);
  }
  const auto [entry, added] = numbers_.try_emplace(std::move(classes), numbers_.size());
  if (added) class_of_.push_back(&entry->first);
  return entry->second;
}

Replicas::Classes Replicas::Refine(Classes a, Classes b) {
  if (a == b || a == kAllAlike || b == kAllAlike) return std::max(a, b);
  const auto [entry, added] = refinements_.try_emplace({a, b});
  if (added) {
    entry->second = Classify(
        [&](int64_t device) { return Dims{(*class_of_[a])[device], (*class_of_[b])[device]}; });
  }
  return entry->second;
}

Replicas::Leaves Replicas::RefineEach(Leaves a, const Leaves& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = Refine(a[i], b[i]);
  return a;
}

Replicas::Leaves Replicas::Visit(const Computation& computation,
                                 absl::Span<const Leaves> parameters) {
  for (const Instruction* op : computation.PostOrder()) {
    Leaves leaves =
        op->is(Opcode::kParameter) ? parameters[op->as<ParameterAttrs>().number] : Infer(*op);
    values_[op] = std::move(leaves);
  }
  return values_[computation.root()];
}

Replicas::Leaves Replicas::Infer(const Instruction& op) {
  if (op.is(Opcode::kGetTupleElement)) {
    return {values_[op.operand(0)][op.as<TupleIndexAttrs>().index]};
  }
  Leaves inputs;
  for (const Instruction* operand : op.operands()) {
    std::ranges::copy(values_[operand], std::back_inserter(inputs));
  }
  if (op.is(Opcode::kTuple) || op.is(Opcode::kOptimizationBarrier)) return inputs;
  if (op.is(Opcode::kWhile)) {
    for (Leaves before; before != inputs;) {
      before = inputs;
      inputs = RefineEach(Visit(*op.called[1], {before}), before);
    }
    return inputs;
  }
  if (op.is(Opcode::kConditional)) {
    Leaves results(op.shape.leaf_count(), inputs[0]);
    for (size_t i = 0; i < op.called.size(); ++i) {
      results = RefineEach(Visit(*op.called[i], {Leaves(values_[op.operand(i + 1)])}), results);
    }
    return results;
  }
  Classes classes = kAllAlike;
  for (Classes input : inputs) classes = Refine(classes, input);
  if (Has(op, kCollective)) {
    classes = AfterCollective(op, classes);
  } else if (Has(op, kDeviceDependent)) {
    classes = Classify([&](int64_t device) {
      return Dims{op.is(Opcode::kDeviceValue) ? op.as<DeviceValueAttrs>().values[device] : device};
    });
  }
  return Leaves(op.shape.leaf_count(), classes);
}

Replicas::Classes Replicas::AfterCollective(const Instruction& op, Classes operand) {
  const Dims& sent = *class_of_[operand];
  if (op.is(Opcode::kCollectivePermute)) {
    Dims received(devices_, -1);
    for (const DevicePair& pair : op.as<PermuteAttrs>().pairs) {
      received[pair.target] = sent[pair.source];
    }
    return Classify([&](int64_t device) { return Dims{received[device]}; });
  }
  // Groups whose members send alike receive alike.
  const DeviceGroups groups = GroupsInDeviceIds(op);
  absl::flat_hash_map<Dims, int64_t> seen;
  Dims kinds;
  for (const Dims& group : groups.groups()) {
    kinds.push_back(seen.try_emplace(Pick(sent, group), seen.size()).first->second);
  }
  const bool by_rank =
      op.is(Opcode::kReduceScatter) || op.is(Opcode::kAllToAll) || op.is(Opcode::kRaggedAllToAll);
  return Classify([&](int64_t device) {
    const DeviceGroups::Place place = groups.PlaceOf(device);
    return Dims{place.group < 0 ? -1 : kinds[place.group], by_rank ? place.rank : 0};
  });
}

}  // namespace meshloom::overlap
