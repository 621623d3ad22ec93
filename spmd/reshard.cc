#include "spmd/reshard.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/rewrite.h"
#include "spmd/axes.h"
#include "spmd/reshard_plan.h"
#include "spmd/route.h"

namespace meshloom {
namespace {

using Kind = ReshardStep::Kind;

Instruction* Resize(Builder& builder, Instruction* x, const Dims& tile) {
  if (x->shape.element_count() == 0) return builder.Fill(x->shape.WithDims(tile), 0);
  std::vector<SliceRange> ranges;
  std::vector<Padding> padding;
  for (size_t dim = 0; dim < tile.size(); ++dim) {
    ranges.push_back({0, std::min(tile[dim], x->dims()[dim])});
    padding.push_back({.high = tile[dim] - ranges.back().limit});
  }
  x = builder.Slice(x, std::move(ranges));
  if (x->dims() == tile) return x;
  return builder.Pad(x, builder.Fill(Shape::Scalar(x->type()), 0), std::move(padding));
}

Instruction* SliceOwnPart(Builder& builder, Instruction* x, const ReshardStep& step) {
  const int64_t size = step.tile[step.dim] / step.outer;
  Instruction* offset = AxisIndex(builder, *step.mesh, step.axes, size);
  if (step.outer == 1) return builder.DynamicSliceInDim(x, step.dim, offset, size);
  Dims view = x->dims();
  view[step.dim] /= step.outer;
  view.insert(view.begin() + step.dim, step.outer);
  x = builder.DynamicSliceInDim(builder.Reshape(x, view), step.dim + 1, offset, size);
  return builder.Reshape(x, step.tile);
}

Instruction* KeepOne(Builder& builder, Instruction* x, const ReshardStep& step) {
  Instruction* keeps = builder.Compare(Comparison::kEq, AxisIndex(builder, *step.mesh, step.axes),
                                       builder.Index(step.owner));
  return builder.Select(keeps, x, SumIdentity(builder, x->type()));
}

// An array whose dimensions are products of labelled factors, to be regrouped.
using Grouping = std::vector<Dims>;  // The labels in each dimension.

Instruction* Regroup(Builder& builder, Instruction* x, const Dims& size_of, const Grouping& from,
                     const Grouping& to) {
  auto order = [&](const Grouping& grouping) {
    Dims labels;
    for (const Dims& dim : grouping) labels.insert(labels.end(), dim.begin(), dim.end());
    return labels;
  };
  const Dims before = order(from);
  const Dims after = order(to);
  if (before != after) {
    x = builder.Reshape(x, Pick(size_of, before));
    x = builder.Transpose(x, Pick(InversePermutation(before), after));
  }
  Dims sizes;
  for (const Dims& dim : to) sizes.push_back(Product(Pick(size_of, dim)));
  return builder.Reshape(x, std::move(sizes));
}

// The op cuts one dimension into a chunk for each peer and returns chunks in the same places, so
// the axes that arrive are brought to the front of one dimension, and sent from there to those
// that they leave.
Instruction* AllToAll(Builder& builder, Instruction* x, const ReshardStep& step,
                      DeviceGroups groups) {
  const int64_t rank = step.tile.size();
  Axes cuts;
  for (const auto* lists : {&step.leaving, &step.arriving}) {
    for (const Axes& axes : *lists) cuts.insert(cuts.end(), axes.begin(), axes.end());
  }
  // The parts of the group's axes are the first labels; what stays of each dimension follows.
  const Axes parts = Refine(step.axes, cuts);
  Dims size_of;
  for (const AxisRef& part : parts) size_of.push_back(part.size);
  auto labels = [&](const Axes& axes, int64_t dim) {
    Dims result;
    for (const AxisRef& part : Refine(axes, cuts)) {
      result.push_back(std::ranges::find(parts, part) - parts.begin());
    }
    result.push_back(parts.size() + dim);
    return result;
  };
  const int64_t exchanged =
      std::ranges::find_if_not(step.arriving, &Axes::empty) - step.arriving.begin();
  Grouping before;
  Grouping during;
  Grouping after;
  for (int64_t dim = 0; dim < rank; ++dim) {
    size_of.push_back(x->dims()[dim] / AxesSize(step.arriving[dim]));
    before.push_back(labels(step.arriving[dim], dim));
    during.push_back(labels(dim == exchanged ? step.axes : Axes(), dim));
    after.push_back(labels(step.leaving[dim], dim));
  }
  x = builder.AllToAll(Regroup(builder, x, size_of, before, during), exchanged, std::move(groups));
  return Regroup(builder, x, size_of, during, after);
}

// For groups that leave some devices out: combines up a binomial tree and copies back down it.
Instruction* AllReduceByPermutes(Builder& builder, Instruction* x, const Computation& combiner,
                                 const DeviceGroups& groups) {
  auto hop = [&](int64_t distance, bool up) {
    DevicePairs pairs;
    Dims receives(builder.computation().parent().device_count(), 0);
    for (const Dims& group : groups.groups()) {
      for (size_t parent = 0; parent + distance < group.size(); parent += 2 * distance) {
        const int64_t child = group[parent + distance];
        pairs.push_back(up ? DevicePair{child, group[parent]} : DevicePair{group[parent], child});
        receives[pairs.back().target] = 1;
      }
    }
    Instruction* received = builder.CollectivePermute(x, std::move(pairs));
    x = builder.Select(
        builder.Compare(Comparison::kEq, builder.DeviceValue(receives), builder.Index(1)),
        up ? ApplyElementwise(builder, combiner, {x, received})[0] : received, x);
  };
  int64_t distance = 1;
  for (; distance < groups.group_size(); distance *= 2) hop(distance, /*up=*/true);
  while ((distance /= 2) > 0) hop(distance, /*up=*/false);
  return x;
}

std::string Cause(absl::string_view reason, const Sharding& from, const Sharding& to) {
  const bool crosses = !from.mesh->axes.empty() && !to.mesh->axes.empty() && !SameMesh(from, to);
  return absl::StrCat(reason, reason.empty() ? "" : ": ", ShardingText(from), " to ",
                      ShardingText(to), crosses ? " of another mesh" : "");
}

void AppendKey(const Axes& axes, Dims& key) {
  key.push_back(axes.size());
  for (const AxisRef& ref : axes) key.insert(key.end(), {ref.axis, ref.pre_size, ref.size});
}

}  // namespace

struct Resharder::Cache {
  // Equal meshes share a number. Holding on to each keeps its address from being reused.
  int64_t NumberOf(const MeshPtr& mesh) {
    auto [entry, is_new] = mesh_numbers.try_emplace(mesh, 0);
    if (is_new) {
      auto equal = std::ranges::find_if(meshes, [&](const MeshPtr& m) { return *m == *mesh; });
      entry->second = equal - meshes.begin();
      if (equal == meshes.end()) meshes.push_back(mesh);
    }
    return entry->second;
  }

  int64_t device_count = 1;
  std::vector<MeshPtr> meshes;
  absl::flat_hash_map<MeshPtr, int64_t> mesh_numbers;
  absl::flat_hash_map<Dims, std::unique_ptr<ReshardPlan>> plans;
  absl::flat_hash_map<Dims, DeviceGroups> groups;
};

Resharder::Resharder(int64_t device_count) : cache_(std::make_unique<Cache>()) {
  cache_->device_count = device_count;
}

Resharder::~Resharder() = default;

int64_t Resharder::device_count() const { return cache_->device_count; }

ShardedValue Resharder::Reshard(Builder& builder, const ShardedValue& value, const Sharding& to,
                                absl::string_view reason, Computation* combiner) {
  const ReshardPlan& plan =
      Plan(value.shape, Layout::Of(value.shape, value.sharding), Layout::Of(value.shape, to));
  const std::string cause =
      plan.traffic.collectives > 0 ? Cause(reason, value.sharding, to) : std::string();
  return {Emit(builder, plan, value.local, cause, combiner), value.shape, to};
}

int64_t Resharder::Bytes(const Shape& shape, const Sharding& from, const Sharding& to) {
  return Plan(shape, Layout::Of(shape, from), Layout::Of(shape, to)).traffic.bytes;
}

const ReshardPlan& Resharder::Plan(const Shape& shape, const Layout& from, const Layout& to) {
  Dims key = Concat({shape.rank(), BitWidth(shape.type())}, shape.dims());
  for (const Layout* layout : {&from, &to}) {
    key.push_back(cache_->NumberOf(layout->sharding.mesh));
    key.insert(key.end(), layout->tile.begin(), layout->tile.end());
    for (const DimSharding& dim : layout->sharding.dims) AppendKey(dim.axes, key);
    AppendKey(layout->sharding.manual, key);
    AppendKey(layout->sharding.unreduced, key);
  }
  std::unique_ptr<ReshardPlan>& plan = cache_->plans[key];
  if (plan == nullptr) {
    plan = std::make_unique<ReshardPlan>(PlanReshard(shape, from, to, device_count()));
  }
  return *plan;
}

Instruction* Resharder::Emit(Builder& builder, const ReshardPlan& plan, Instruction* tile,
                             absl::string_view cause, Computation* combiner) {
  auto reducer = [&] {
    const Opcode sum = tile->type() == ElementType::kPred ? Opcode::kOr : Opcode::kAdd;
    return combiner != nullptr ? combiner : builder.Combiner(sum, tile->type());
  };
  const OriginPtr origin = builder.origin();
  for (const ReshardStep& step : plan.steps) {
    if (plan.traffic.collectives > 0) {
      builder.SetCause(std::string(cause), AxesText(*step.mesh, step.axes));
    }
    switch (step.kind) {
      case Kind::kResize:
        tile = Resize(builder, tile, step.tile);
        break;
      case Kind::kSlice:
        tile = SliceOwnPart(builder, tile, step);
        break;
      case Kind::kKeepOne:
        tile = KeepOne(builder, tile, step);
        break;
      case Kind::kAllReduce:
        tile = CanFormGroups(*step.mesh, step.axes, device_count())
                   ? builder.AllReduce(tile, reducer(), Groups(step.mesh, step.axes))
                   : AllReduceByPermutes(builder, tile, *reducer(), Groups(step.mesh, step.axes));
        break;
      case Kind::kReduceScatter:
        tile = builder.ReduceScatter(tile, reducer(), step.dim, Groups(step.mesh, step.axes));
        break;
      case Kind::kAllGather:
        tile = builder.AllGather(tile, step.dim, Groups(step.mesh, step.axes));
        break;
      case Kind::kAllToAll:
        tile = AllToAll(builder, tile, step, Groups(step.mesh, step.axes));
        break;
      case Kind::kExchange:
        tile = EmitExchange(builder, *step.exchange, tile)[0];
        break;
    }
  }
  builder.set_origin(origin);
  return tile;
}

DeviceGroups Resharder::Groups(const MeshPtr& mesh, const Axes& axes) {
  Dims key = {cache_->NumberOf(mesh)};
  AppendKey(MergeAxes(axes), key);
  auto [entry, is_new] = cache_->groups.try_emplace(key);
  if (!is_new) return entry->second;
  entry->second = mesh->GroupsAlong(axes);
  if (mesh->devices.size() < device_count() && CanFormGroups(*mesh, axes, device_count())) {
    std::vector<Dims> groups(entry->second.groups().begin(), entry->second.groups().end());
    for (int64_t idle : Complement(device_count(), mesh->devices)) {
      if (groups.empty() || groups.back().size() == AxesSize(axes)) groups.emplace_back();
      groups.back().push_back(idle);
    }
    entry->second = DeviceGroups(std::move(groups));
  }
  return entry->second;
}

}  // namespace meshloom
