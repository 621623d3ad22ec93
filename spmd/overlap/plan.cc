#include "spmd/overlap/plan.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "spmd/overlap/pipelines.h"
#include "target/cost_model.h"

namespace meshloom::overlap {
namespace {

using Direction = RingDescriptor::Direction;

constexpr int64_t kMaxChunks = 4;
// Bounds the size of the program that an attribute can ask for.
constexpr int64_t kMaxGrowth = 1024;

// Predicts a site as it would be if its cut dimension were `growth` times as long.
class Estimator {
 public:
  Estimator(const Site& site, const PassContext& context, int64_t growth = 1)
      : site_(site),
        target_(context.target),
        allow_tf32_(context.options.allow_tf32),
        growth_(growth),
        kind_(KindOf(*site.collective)),
        bytes_(growth * std::max(site.collective->shape.byte_size(),
                                 site.collective->operand(0)->shape.byte_size())) {}

  // Ties go to the earliest ring and the fewest regions.
  std::optional<WindowPlan> Best(const std::vector<RingDescriptor>& rings, int64_t max_regions,
                                 double exposed_share) const {
    const double added =
        AddedSeconds(target_, CollectiveCost(target_, kind_, site_.groups, bytes_), exposed_share);
    std::optional<WindowPlan> best;
    for (const RingDescriptor& descriptor : rings) {
      const Ring ring(descriptor);
      const int64_t count = PieceCount(site_, ring);
      const TransferCost transfer = Transfer(ring);
      double whole = 0;
      double piece = 0;
      for (int64_t used = 1; used <= max_regions; ++used) {
        const Region& region = site_.regions[used - 1];
        if (region.MaxPieces() % count != 0) break;
        whole += Work(region, 1);
        piece += Work(region, count) + Gathering(region, count);
        if (used < std::min(site_.forced_regions, max_regions)) continue;
        const WindowPlan plan{descriptor, used, whole + added, Windowed(ring, piece, transfer)};
        if (!best || plan.gain() > best->gain()) best = plan;
      }
    }
    return best;
  }

 private:
  MatmulShape ShapeOf(const Region& region, const Region::Node& dot, int64_t count) const {
    const DotAttrs& attrs = dot.op->as<DotAttrs>();
    auto dims_of = [&](int64_t node) {
      Dims dims = region.ShapeOf(node, count).dims();
      if (region.nodes[node].cut) dims[region.nodes[node].cut->dim] *= growth_;
      return dims;
    };
    const Dims lhs = dims_of(dot.operands[0]);
    const Dims rhs = dims_of(dot.operands[1]);
    const int64_t batch = Product(Pick(lhs, attrs.lhs_batch));
    const int64_t k = Product(Pick(lhs, attrs.lhs_contracting));
    return {.batch = batch,
            .m = Product(lhs) / (batch * k),
            .k = k,
            .n = Product(rhs) / (batch * k),
            .operand_type = dot.op->operand(0)->type(),
            .result_type = dot.op->type(),
            .allow_tf32 = attrs.precision.AllowsTf32(allow_tf32_),
            .accumulates = !dot.cut && count > 1};
  }

  // The seconds of a region's matmuls on one of `count` pieces.
  double Work(const Region& region, int64_t count) const {
    double seconds = 0;
    for (const Region::Node& node : region.nodes) {
      if (node.kind != Region::Node::Kind::kComputed || !node.op->is(Opcode::kDot)) continue;
      seconds += MatmulSeconds(target_, ShapeOf(region, node, count));
    }
    return seconds;
  }

  // The pieces of a ring within nodes are strided, so those that a dot reads or writes are copied.
  double Gathering(const Region& region, int64_t count) const {
    double seconds = 0;
    for (const Region::Node& node : region.nodes) {
      const bool is_whole = node.kind == Region::Node::Kind::kInput || &node == &region.root();
      if (!is_whole || !node.cut || node.cut->outer == 1 || site_.nodes == 1) continue;
      seconds += KernelSeconds(target_, 2.0 * growth_ * node.op->shape.byte_size() / count);
    }
    return seconds;
  }

  // One chunk's transfer, in all directions.
  TransferCost Transfer(const Ring& ring, int64_t nodes_crossed = 0) const {
    const int64_t chunks = ring.descriptor().chunks;
    if (kind_ == CollectiveKind::kAllReduce) {
      return CollectiveCost(target_, kind_, site_.groups, bytes_ / chunks);
    }
    DevicePairs& links = links_[{ring.descriptor().nodes, nodes_crossed}];
    if (links.empty()) links = ring.Pairs(0, 1, nodes_crossed);
    return PermuteCost(target_, site_.collective->parent().parent().device_count(), links,
                       bytes_ / (ring.size() * chunks));
  }

  double Windowed(const Ring& ring, double piece, const TransferCost& transfer) const {
    const int64_t chunks = ring.descriptor().chunks;
    // Nothing covers the last piece of an all-reduce.
    if (kind_ == CollectiveKind::kAllReduce) {
      return RingSeconds(target_, chunks, 1, piece, transfer) + AddedSeconds(target_, transfer, 1);
    }
    if (kind_ == CollectiveKind::kReduceScatter) {
      const double adding = KernelSeconds(target_, 3.0 * bytes_ / ring.pieces());
      piece += adding * (ring.size() - 1) / ring.size();
    }
    const int64_t directions = ring.lanes() / chunks;
    piece *= directions;
    const double seconds = RingSeconds(target_, ring.size(), chunks, piece, transfer);
    const int64_t crossings = (ring.descriptor().nodes - 1) * chunks;
    if (crossings == 0) return seconds;

    // The link runs ahead within a node. A whole lap follows the last crossing, or precedes the
    // first.
    const TransferCost slow = Transfer(ring, 1);
    const double fast_steps = ring.node_size() - 1;
    const double link_bound = crossings * (slow.seconds + fast_steps * transfer.seconds) +
                              chunks * fast_steps * std::max(piece, transfer.seconds) + piece;
    return std::max(link_bound, seconds + crossings * (slow.interference_seconds -
                                                       transfer.interference_seconds));
  }

  const Site& site_;
  const Target& target_;
  bool allow_tf32_;
  int64_t growth_;
  CollectiveKind kind_;
  int64_t bytes_;
  // By the nodes of a ring and those that a step crosses. Rings use them one way or both.
  mutable std::map<std::pair<int64_t, int64_t>, DevicePairs> links_;
};

std::vector<RingDescriptor> UsualRings(const Site& site, const Target& target) {
  std::vector<RingDescriptor> rings;
  if (site.collective->is(Opcode::kAllReduce)) {
    for (int64_t chunks = 2; chunks <= kMaxAllReduceChunks; ++chunks) {
      rings.push_back({site.groups, Direction::kForward, chunks});
    }
    return rings;
  }
  for (int64_t chunks = 1; chunks <= kMaxChunks; ++chunks) {
    rings.push_back({site.groups, Direction::kForward, chunks});
    rings.push_back({site.groups, Direction::kBidirectional, chunks});
  }
  // The steps of a ring with nodes differ, so it must be unrolled.
  if (site.nodes > 1 || site.groups.group_size() > kMaxUnrolledRing) return rings;
  const std::optional<NodeLevels> levels = LevelsOf(*site.collective, target);
  if (!levels || levels->rounds > 1) return rings;
  for (RingDescriptor ring : std::vector(rings)) {
    ring.nodes = levels->nodes();
    rings.push_back(std::move(ring));
  }
  return rings;
}

// The usual rings, as far as the dot's hints leave them open.
std::vector<RingDescriptor> AllowedRings(const Site& site, const Target& target) {
  std::vector<RingDescriptor> rings = UsualRings(site, target);
  const Hints& hints = site.dot().hints;
  for (RingDescriptor& ring : rings) {
    if (hints.ring_chunks) ring.chunks = *hints.ring_chunks;
    if (site.collective->is(Opcode::kAllReduce)) continue;
    ring.direction = hints.ring_direction.value_or(ring.direction);
  }
  return rings;
}

}  // namespace

absl::StatusOr<WindowPlan> BestPlan(const Site& site, int64_t max_regions, double exposed_share,
                                    const PassContext& context) {
  const std::vector<RingDescriptor> rings = AllowedRings(site, context.target);
  if (auto plan = Estimator(site, context).Best(rings, max_regions, exposed_share)) return *plan;
  return site.dot().Error(BadInput("the dimension that this dot would be cut along has ",
                                   site.regions[0].MaxPieces(),
                                   " elements, which its attributes do not divide evenly"));
}

std::optional<int64_t> BreakEvenFactor(const Site& site, int64_t max_regions,
                                       const PassContext& context) {
  const std::vector<RingDescriptor> rings = UsualRings(site, context.target);
  constexpr int64_t kMaxBytes = int64_t{1} << 40;
  const int64_t largest = std::max(
      {site.dot().shape.byte_size(), site.collective->shape.byte_size(),
       site.dot().operand(0)->shape.byte_size(), site.dot().operand(1)->shape.byte_size()});
  for (int64_t growth = 2; growth <= kMaxGrowth && largest <= kMaxBytes / growth; growth *= 2) {
    const std::optional<WindowPlan> plan =
        Estimator(site, context, growth).Best(rings, max_regions, 1);
    if (plan && plan->gain() > 0) return growth;
  }
  return std::nullopt;
}

}  // namespace meshloom::overlap
