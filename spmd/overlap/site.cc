#include "spmd/overlap/site.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "spmd/overlap/ring.h"

namespace meshloom::overlap {
namespace {

using Windowing = Hints::Windowing;

enum class Wish : uint8_t { kNone, kForced, kForbidden };

Wish WishOf(const Instruction& dot, Windowing way) {
  const std::optional<Windowing> wish = dot.hints.windowing;
  if (!wish) return Wish::kNone;
  return wish == Windowing::kAlways || wish == way ? Wish::kForced : Wish::kForbidden;
}

Wish WishAfter(const Region& region) {
  const Region::Node& dot = region.root();
  return WishOf(*dot.op, region.nodes[dot.operands[0]].kind == Region::Node::Kind::kInput
                             ? Windowing::kRhsGather
                             : Windowing::kLhsGather);
}

std::string Forbidden() { return "its attribute _xla_collective_matmul forbids it"; }

Site SiteAfter(Site site, int first_new_id, const Dependences& dependences,
               const Replicas& replicas) {
  site.arrives = true;
  for (Region& region : RegionsAfter(*site.collective, site.cut)) {
    const Instruction& dot = *region.root().op;
    if (dot.id() >= first_new_id || Flops(dot) == 0) continue;
    if (WishAfter(region) == Wish::kForbidden) {
      site.left_out.emplace_back(&dot, Forbidden());
    } else if (region.MaxPieces() % site.groups.group_size() != 0) {
      site.left_out.emplace_back(&dot, "a reshape splits the shards across dimensions");
    } else if (dependences.AnyNeeds(region.Inputs(), *site.collective)) {
      site.left_out.emplace_back(&dot, "its other operand needs the whole array first");
    } else if (!region.root().cut && IsFloat(dot.type()) && replicas.AnyWithin(dot, site.groups)) {
      site.left_out.emplace_back(&dot,
                                 "copies of its result would add the shards in different orders");
    } else {
      site.regions.push_back(std::move(region));
    }
  }
  // A dot that contracts the pieces rewrites its whole result for each, so it comes last.
  std::ranges::stable_sort(site.regions, std::greater(), [](const Region& region) {
    return std::tuple(WishAfter(region) == Wish::kForced, region.root().cut.has_value(),
                      Flops(*region.root().op));
  });
  site.forced_regions = std::ranges::count(site.regions, Wish::kForced, WishAfter);
  return site;
}

int64_t ChunksAllowed(const Region& region) {
  int64_t chunks = kMaxAllReduceChunks;
  while (region.MaxPieces() % chunks != 0) --chunks;
  return chunks;
}

// An all-reduce can be cut along any dimension. Outer ones keep the pieces contiguous.
std::optional<Region> BeforeAllReduce(Site& site,
                                      absl::FunctionRef<bool(const Instruction&)> is_free) {
  constexpr int64_t kEnoughPieces = 4;
  const Instruction& operand = *site.collective->operand(0);
  std::optional<Region> best;
  for (int64_t dim = 0; dim < operand.shape.rank(); ++dim) {
    std::optional<Region> region =
        RegionBefore(*site.collective, Cut::Along(operand, dim), is_free);
    if (!region || (best && ChunksAllowed(*best) >= ChunksAllowed(*region))) continue;
    site.cut = Cut::Along(operand, dim);
    best = std::move(region);
    if (ChunksAllowed(*best) >= kEnoughPieces) break;
  }
  return best;
}

Site SiteBefore(Site site, int first_new_id) {
  auto is_free = [&](const Instruction& dot) {
    return dot.id() < first_new_id && Flops(dot) > 0 &&
           WishOf(dot, Windowing::kScatter) != Wish::kForbidden;
  };
  const bool all_reduce = site.collective->is(Opcode::kAllReduce);
  std::optional<Region> region = all_reduce ? BeforeAllReduce(site, is_free)
                                            : RegionBefore(*site.collective, site.cut, is_free);
  const Instruction& operand = *site.collective->operand(0);
  if (!region) {
    if (operand.is(Opcode::kDot) && operand.id() < first_new_id && Flops(operand) > 0) {
      site.left_out.emplace_back(&operand, !is_free(operand) ? Forbidden()
                                           : operand.dims().empty()
                                               ? "its result is a scalar"
                                               : "something else reads its result");
    }
  } else if (all_reduce ? ChunksAllowed(*region) == 1
                        : region->MaxPieces() % site.groups.group_size() != 0) {
    site.left_out.emplace_back(region->Dots()[0], "its result cannot be cut into equal pieces");
  } else {
    site.forced_regions = std::ranges::any_of(region->Dots(), [](const Instruction* dot) {
      return WishOf(*dot, Windowing::kScatter) == Wish::kForced;
    });
    site.regions.push_back(*std::move(region));
  }
  return site;
}

}  // namespace

bool CanBeWindowed(const Instruction& op) {
  const bool moves = op.is(Opcode::kAllGather) || op.is(Opcode::kAllToAll);
  const bool reduces = op.is(Opcode::kAllReduce) || op.is(Opcode::kReduceScatter);
  if (!(moves || reduces) || !op.shape.is_array() || op.shape.element_count() == 0) return false;
  if (reduces && !CombinerOpcode(*op.called[0])) return false;
  const DeviceGroups groups = GroupsInDeviceIds(op);
  const int64_t size = groups.group_size();
  // Each step of an all-to-all has other peers, so it cannot stay a loop.
  return size > 1 && size * std::ssize(groups.groups()) == op.parent().parent().device_count() &&
         (!op.is(Opcode::kAllToAll) || size <= kMaxUnrolledRing);
}

Site FindSite(Instruction& collective, int first_new_id, const Dependences& dependences,
              const Replicas& replicas) {
  Site site{.collective = &collective, .groups = GroupsInDeviceIds(collective)};
  if (!collective.is(Opcode::kAllReduce)) {
    const Instruction& whole =
        collective.is(Opcode::kReduceScatter) ? *collective.operand(0) : collective;
    site.cut = Cut::Along(whole, collective.as<CollectiveAttrs>().dimensions[0]);
  }
  if (collective.is(Opcode::kAllGather))
    return SiteAfter(site, first_new_id, dependences, replicas);
  Site before = SiteBefore(site, first_new_id);
  if (!collective.is(Opcode::kAllToAll)) return before;

  // Of the dots on either side of an all-to-all, the larger hides more.
  Site after = SiteAfter(site, first_new_id, dependences, replicas);
  auto merit = [](const Site& side) {
    return side.regions.empty()
               ? std::tuple(false, false, 0.0)
               : std::tuple(side.forced_regions > 0, side.regions[0].root().cut.has_value(),
                            Flops(side.dot()));
  };
  return merit(after) > merit(before) ? after : before;
}

Site SiteWithinNodes(const Site& whole, const NodeLevels& levels, int first_new_id,
                     const Dependences& dependences, const Replicas& replicas) {
  Site site{.collective = whole.collective,
            .groups = levels.within,
            .nodes = levels.nodes(),
            .cut = whole.cut};
  site.cut.outer = levels.nodes();
  return whole.arrives ? SiteAfter(site, first_new_id, dependences, replicas)
                       : SiteBefore(site, first_new_id);
}

}  // namespace meshloom::overlap
