// `shard_map` regions, and the collectives written by hand inside them.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// Gives each of `axes` to a dimension, as the major part of its split, with chance `share`.
// Returns the sharding and how many ways they split each dimension.
std::pair<ShardingPtr, Dims> EdgeLayout(Scope& s, const Place& inside, const Dims& axes,
                                        int64_t rank, double share) {
  const MeshPtr& mesh = inside.meshes[0];
  Sharding sharding = s.draw.Layout(mesh, rank, inside.manual);
  sharding.manual = WholeAxes(*mesh, s.place.manual);
  Dims ways(rank, 1);
  for (const AxisRef& axis : WholeAxes(*mesh, Pick(axes, s.draw.Permutation(axes.size())))) {
    if (!s.draw.Chance(share)) continue;
    const int64_t dim = s.draw.Integer(0, rank - 1);
    sharding.dims[dim].axes.insert(sharding.dims[dim].axes.begin(), axis);
    ways[dim] *= axis.size;
  }
  return {std::make_shared<Sharding>(std::move(sharding)), ways};
}

DeviceGroups AnyGroups(Scope& s) {
  const Mesh& mesh = *s.place.meshes[0];
  Dims axes = Pick(s.place.manual, s.draw.Permutation(s.place.manual.size()));
  axes.resize(s.draw.Integer(1, axes.size()));
  return mesh.GroupsAlong(WholeAxes(mesh, axes));
}

// `x`, with one dimension made a multiple of `n`.
std::pair<Value, int64_t> Divisible(Scope& s, Value x, int64_t n) {
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  return {s.Resized(x, x.shape().WithDim(dim, RoundUp(x.dims()[dim], n)).dims()), dim};
}

void ReduceScatter(Scope& s, const DeviceGroups& groups) {
  const int64_t n = groups.group_size();
  Value x = s.AnyOfRank(1);
  if (s.draw.Chance(0.5)) x = RandomDot(s, s.Resized(x, {n * s.draw.Integer(1, 2), n, 3}), n);
  if (x.rank() == 0) return;
  const auto [y, dim] = Divisible(s, s.Summable(x, n), n);
  s.Keep({s.b.ReduceScatter(y.op, s.b.Combiner(kAdd, y.type()), dim, groups), y.bound * n});
}

void Permute(Scope& s, const DeviceGroups& groups) {
  const Value x = s.Any();
  const Dims targets = s.draw.Permutation(groups.group_size());
  const Dims senders = s.draw.Subset(targets.size(), 0.85);
  DevicePairs pairs;
  for (const Dims& group : groups.groups()) {
    for (int64_t rank : senders) pairs.push_back({group[rank], group[targets[rank]]});
  }
  if (!pairs.empty()) s.Keep({s.b.CollectivePermute(x.op, pairs), x.bound});
}

// Its offsets and sizes are anything: out of range, overlapping, and at odds with each other.
void ExchangeRows(Scope& s, const DeviceGroups& groups) {
  const Value x = s.AnyOfRank(1);
  const Value output = s.Shaped(x.shape().WithDim(0, s.draw.Integer(1, 12)), x.bound);
  const Shape list(s.draw.OneOf({ElementType::kS32, ElementType::kS64}),
                   {groups.group_size() * s.draw.Integer(1, 3)});
  Instruction* result =
      s.b.Add(kRaggedAllToAll,
              {x.op, output.op, s.Indices(list, -1, x.dims()[0]), s.Indices(list, -1, 4),
               s.Indices(list, -1, output.dims()[0]), s.Indices(list, 0, 5)},
              CollectiveAttrs{.channel_id = 1, .groups = groups});
  s.Keep({result, std::max(x.bound, output.bound)});
}

// One collective with two operands.
void Variadic(Scope& s, const DeviceGroups& groups) {
  const Value x = s.AnyOfRank(1);
  const Value y = s.Cast(s.AnyOfRank(1), x.type());
  CollectiveAttrs attrs = {.channel_id = 1, .groups = groups, .use_global_device_ids = true};
  const bool gathers = s.draw.Chance(0.5);
  if (gathers) attrs.dimensions = {0};
  Instruction* pair =
      gathers ? s.b.Add(kAllGather, {x.op, y.op}, attrs)
              : s.b.Add(kAllReduce, {x.op, y.op}, attrs, {s.b.Combiner(kMaximum, x.type())});
  s.Keep({s.b.Element(pair, 0), x.bound});
  s.Keep({s.b.Element(pair, 1), y.bound});
}

void Collective(Scope& s) {
  const DeviceGroups groups = AnyGroups(s);
  const int64_t n = groups.group_size();
  if (s.draw.Chance(0.07)) return Variadic(s, groups);
  switch (s.draw.OneOf({kAllGather, kAllGather, kAllReduce, kAllToAll, kCollectiveBroadcast,
                        kCollectivePermute, kRaggedAllToAll, kReduceScatter})) {
    case kAllGather: {
      const Value x = s.AnyOfRank(1);
      const Value whole = {s.b.AllGather(x.op, s.draw.Integer(0, x.rank() - 1), groups), x.bound};
      if (whole.shape().element_count() > 3000) return;
      if (s.draw.Chance(0.5)) s.Keep(whole);
      for (int64_t dots = s.draw.Integer(0, 2); dots > 0; --dots) s.Keep(RandomDot(s, whole));
      return;
    }
    case kAllReduce: {
      Value x = s.Any();
      const Opcode opcode = AnyCombiner(s.draw, x.type());
      if (opcode == kAdd) x = s.Summable(x, n);
      const bool ordered = !x.real() && s.draw.Chance(0.15);
      Computation* combiner = ordered ? LastNonZero(s, x.type()) : s.b.Combiner(opcode, x.type());
      return s.Keep({s.b.AllReduce(x.op, combiner, groups), x.bound * n});
    }
    case kAllToAll: {
      const auto [x, dim] = Divisible(s, s.AnyOfRank(1), n);
      return s.Keep({s.b.AllToAll(x.op, dim, groups), x.bound});
    }
    case kCollectiveBroadcast: {
      const Value x = s.Any();
      return s.Keep({s.b.Add(kCollectiveBroadcast, {x.op}, CollectiveAttrs{1, groups}), x.bound});
    }
    case kCollectivePermute:
      return Permute(s, groups);
    case kRaggedAllToAll:
      return ExchangeRows(s, groups);
    default:
      return ReduceScatter(s, groups);
  }
}

void InsideRegion(Scope& s) {
  if (s.place.manual.empty()) return;
  // The id differs along every axis, so it has a meaning only where all are manual.
  if (s.place.manual.size() == s.place.meshes[0]->axes.size() && s.draw.Chance(0.15)) {
    const Value x = s.Any();
    const Value id = s.Fitted({s.b.Add(kPartitionId, InstructionSpan())}, x.shape(), 4);
    const Value y = s.Bounded(x, 4);
    return s.Keep({s.b.Binary(kAdd, y.op, id.op), 8});
  }
  if (s.place.in_step) Collective(s);
}

void Region(Scope& s) {
  const Dims free_axes = Complement(s.place.meshes[0]->axes.size(), s.place.manual);
  if (free_axes.empty() || s.place.depth >= 2 || !s.place.in_step) return;
  const int64_t count = s.draw.Chance(0.6) ? free_axes.size() : s.draw.Integer(1, free_axes.size());
  const Dims axes = Pick(free_axes, s.draw.Choose(free_axes.size(), count));
  Scope inner = s.Inner(s.b.computation());
  inner.place.manual = Concat(s.place.manual, axes);
  std::ranges::sort(inner.place.manual);

  for (int64_t inputs = s.draw.Integer(1, 2); inputs > 0; --inputs) {
    const Value x = s.AnyOfRank(1);
    const auto [sharding, ways] = EdgeLayout(s, inner.place, axes, x.rank(), 0.85);
    Dims local = x.dims();
    Dims global = x.dims();
    for (size_t dim = 0; dim < ways.size(); ++dim) {
      local[dim] = CeilDiv(global[dim], ways[dim]);
      global[dim] = local[dim] * ways[dim];
    }
    const Value whole = s.Resized(x, global);
    Instruction* part = s.b.Add(kToLocal, x.shape().WithDims(local), {whole.op}, ManualAttrs{axes});
    part->shardings = {sharding};
    inner.Keep({part, whole.bound});
  }
  for (int64_t steps = s.draw.Integer(1, 4); steps > 0; --steps) {
    s.draw.Chance(0.5) ? InsideRegion(inner) : inner.Grow(1);
  }
  for (int64_t outputs = s.draw.Integer(1, 2); outputs > 0; --outputs) {
    const Value y = inner.AnyOfRank(1);
    const auto [sharding, ways] = EdgeLayout(s, inner.place, axes, y.rank(), 1);
    Dims global = y.dims();
    for (size_t dim = 0; dim < ways.size(); ++dim) global[dim] *= ways[dim];
    Instruction* whole = s.b.Add(kToGlobal, y.shape().WithDims(global), {y.op}, ManualAttrs{axes});
    whole->shardings = {sharding};
    s.Keep({whole, y.bound});
  }
  s.Adopt(inner);
}

}  // namespace

Makers ManualMakers() { return {{10, Region}, {15, InsideRegion}}; }

}  // namespace meshloom::random_programs
