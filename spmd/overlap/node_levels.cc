#include "spmd/overlap/node_levels.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "spmd/overlap/ring.h"
#include "target/cost_model.h"

namespace meshloom::overlap {
namespace {

bool CanRunInLevels(const Instruction& op) {
  const bool reduces = op.is(Opcode::kAllReduce) || op.is(Opcode::kReduceScatter);
  if (!reduces && !op.is(Opcode::kAllGather)) return false;
  if (reduces && !CombinerOpcode(*op.called[0])) return false;
  return std::ranges::all_of(op.operands(), [&](const Instruction* x) {
    // A node's part of a sum could overflow a type with less range than f32.
    const bool overflows = IsNarrowFloat(x->type()) && x->type() != ElementType::kBF16;
    return x->shape.element_count() > 0 && !(reduces && overflows);
  });
}

// How many devices in a row a group lists from its first node, and how many nodes it has.
std::pair<int64_t, int64_t> RunAndNodes(const Dims& nodes) {
  const int64_t run =
      std::ranges::find_if(nodes, [&](int64_t node) { return node != nodes[0]; }) - nodes.begin();
  return {run, std::ssize(nodes) / std::ranges::count(nodes, nodes[0])};
}

// Of the larger side of a collective.
int64_t WholeBytes(const Instruction& collective) {
  if (!collective.is(Opcode::kReduceScatter)) return collective.shape.byte_size();
  return collective.shape.byte_size() * GroupsInDeviceIds(collective).group_size();
}

// Whether an array takes a pass through memory that it would not in one level.
bool NeedsRearranging(const Instruction& collective, const Instruction& x,
                      const NodeLevels& levels) {
  if (collective.is(Opcode::kAllReduce)) {
    return x.shape.element_count() % levels.within.group_size() != 0;
  }
  const int64_t dim = collective.as<CollectiveAttrs>().dimensions[0];
  return levels.rounds > 1 || Product(DimSpan(x.dims()).first(dim)) * levels.nodes() > kMaxRuns;
}

class LevelSplitter {
 public:
  LevelSplitter(Builder& b, Instruction& collective, const NodeLevels& levels)
      : collective_(collective), levels_(levels), b_(b), arrays_(collective.operands()) {}

  Instruction* Run() {
    Instruction* within = collective_.is(Opcode::kAllReduce) ? AllReduce() : GatherOrScatter();
    const std::vector<Shape> shapes = collective_.shape.Leaves();
    for (size_t i = 0; i < shapes.size(); ++i) {
      Instruction*& x = arrays_[i];
      if (x->shape.element_count() > shapes[i].element_count()) {
        x = b_.SliceInDim(x, 0, 0, shapes[i].element_count());
      }
      x = b_.Reshape(x, shapes[i].dims());
    }
    ReplaceResults(b_, collective_, arrays_);
    return within;
  }

 private:
  Instruction* Exchange(Opcode opcode, const DeviceGroups& groups, Dims dimensions) {
    Instruction* part =
        b_.Add(opcode, arrays_, CollectiveAttrs{1, groups, true, std::move(dimensions)},
               opcode == Opcode::kAllGather ? std::vector<Computation*>() : collective_.called);
    part->hints = collective_.hints;
    arrays_ = ResultsOf(b_, part);
    return part;
  }

  // Each element is summed on one device of each node, so its copies are equal.
  Instruction* AllReduce() {
    for (Instruction*& x : arrays_) {
      const int64_t count = x->shape.element_count();
      x = b_.PadInDim(b_.Reshape(x, {count}), b_.Fill(Shape::Scalar(x->type()), 0), 0, 0,
                      RoundUp(count, levels_.within.group_size()) - count);
    }
    Instruction* within = Exchange(Opcode::kReduceScatter, levels_.within, {0});
    Exchange(Opcode::kAllReduce, levels_.between, {});
    Exchange(Opcode::kAllGather, levels_.within, {0});
    return within;
  }

  // The exchanged dimension is unfolded into one that counts nodes, and one for all of a node.
  Instruction* GatherOrScatter() {
    const int64_t dim = collective_.as<CollectiveAttrs>().dimensions[0];
    if (collective_.is(Opcode::kAllGather)) {
      for (Instruction*& x : arrays_) x = Refold(x, dim, 1, {1});
      Exchange(Opcode::kAllGather, levels_.between, {dim});
      Instruction* within = Exchange(Opcode::kAllGather, levels_.within, {dim + 1});
      for (Instruction*& x : arrays_) x = Swapped(x, dim, levels_.nodes(), levels_.rounds);
      return within;
    }
    for (Instruction*& x : arrays_) {
      x = Swapped(Refold(x, dim, 1, {levels_.nodes()}), dim, levels_.rounds, levels_.nodes());
    }
    Instruction* within = Exchange(Opcode::kReduceScatter, levels_.within, {dim + 1});
    Exchange(Opcode::kReduceScatter, levels_.between, {dim});
    return within;
  }

  // Turns `count` dimensions from `dim` on into `leading`, and one for what is left.
  Instruction* Refold(Instruction* x, int64_t dim, int64_t count, Dims leading) {
    const DimSpan dims = x->dims();
    leading.push_back(Product(dims.subspan(dim, count)) / Product(leading));
    return b_.Reshape(x, Concat(Concat(dims.first(dim), leading), dims.subspan(dim + count)));
  }

  // Views two dimensions as [major, minor, rest], and exchanges the first two of those.
  Instruction* Swapped(Instruction* x, int64_t dim, int64_t major, int64_t minor) {
    if (levels_.rounds == 1) return x;
    Dims order = Sequence(0, x->shape.rank() + 1);
    std::swap(order[dim], order[dim + 1]);
    return b_.Reshape(b_.Transpose(Refold(x, dim, 2, {major, minor}), order), x->dims());
  }

  Instruction& collective_;
  const NodeLevels& levels_;
  Builder& b_;
  Instructions arrays_;
};

}  // namespace

std::optional<NodeLevels> LevelsOf(const Instruction& collective, const Target& target) {
  if (!CanRunInLevels(collective)) return std::nullopt;
  const DeviceGroups groups = GroupsInDeviceIds(collective);
  const int64_t size = groups.group_size();
  if (size * std::ssize(groups.groups()) != collective.parent().parent().device_count()) {
    return std::nullopt;
  }
  std::vector<Dims> within, between;
  std::optional<std::pair<int64_t, int64_t>> form;
  for (Dims group : groups.groups()) {
    if (group.size() != size) return std::nullopt;
    // Its combiner commutes, and no rank has a part of its own.
    if (collective.is(Opcode::kAllReduce)) std::ranges::sort(group);
    Dims nodes = group;
    for (int64_t& device : nodes) device /= target.devices_per_node;
    if (!form) form = RunAndNodes(nodes);
    const auto [run, count] = *form;
    if (count == 1 || count == size || size % (run * count) != 0) return std::nullopt;
    within.resize(within.size() + count);
    between.resize(between.size() + size / count);
    for (int64_t rank = 0; rank < size; ++rank) {
      const int64_t node = rank / run % count;
      if (nodes[rank] != nodes[node * run]) return std::nullopt;
      Dims& neighbours = within[within.size() - count + node];
      between[between.size() - size / count + neighbours.size()].push_back(group[rank]);
      neighbours.push_back(group[rank]);
    }
  }
  return NodeLevels{DeviceGroups(std::move(within)), DeviceGroups(std::move(between)),
                    size / (form->first * form->second)};
}

double GainOfLevels(const Instruction& collective, const NodeLevels& levels,
                    const PassContext& context) {
  const auto added = [&](CollectiveKind kind, const DeviceGroups& groups, int64_t bytes) {
    return AddedSeconds(context.target, CollectiveCost(context.target, kind, groups, bytes),
                        context.plan.ExposedShare(collective.origin));
  };
  const CollectiveKind kind = KindOf(collective);
  const int64_t bytes = WholeBytes(collective);
  double seconds = added(kind, levels.between, CeilDiv(bytes, levels.within.group_size()));
  if (kind == CollectiveKind::kAllReduce) {
    seconds += added(CollectiveKind::kReduceScatter, levels.within, bytes) +
               added(CollectiveKind::kAllGather, levels.within, bytes);
  } else {
    seconds += added(kind, levels.within, bytes);
  }
  const std::vector<Shape> results = collective.shape.Leaves();
  for (size_t i = 0; i < results.size(); ++i) {
    const Instruction& x = *collective.operand(i);
    if (!NeedsRearranging(collective, x, levels)) continue;
    seconds +=
        KernelSeconds(context.target, 2 * std::max(x.shape.byte_size(), results[i].byte_size()));
  }
  return added(kind, GroupsInDeviceIds(collective), bytes) - seconds;
}

Instruction* SplitIntoLevels(Builder& b, Instruction& collective, const NodeLevels& levels) {
  return LevelSplitter(b, collective, levels).Run();
}

}  // namespace meshloom::overlap
