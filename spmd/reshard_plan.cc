// Tries a few routes and keeps the cheapest. All of them shrink the shard first (slices and
// reduce-scatters), then move it, and grow it last (all-gathers).

#include "spmd/reshard_plan.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "spmd/axes.h"
#include "spmd/route.h"

namespace meshloom {
namespace {

// Whether the axes of both can be cut into one common set of sub-axes.
bool Nest(const Sharding& a, const Sharding& b) {
  const Axes of_a = UsedAxes(a);
  const Axes of_b = UsedAxes(b);
  for (const AxisRef& x : Refine(of_a, of_b)) {
    for (const AxisRef& y : Refine(of_b, of_a)) {
      if (x != y && Overlaps(x, y)) return false;
    }
  }
  return true;
}

// Puts both on one mesh if it can, and says whether they can then be compared axis by axis.
bool Unify(Sharding& from, Sharding& to, int64_t device_count) {
  if (from.mesh->devices.empty()) from.mesh = to.mesh;
  if (to.mesh->devices.empty()) {
    const bool covers = from.mesh->devices.empty() || from.mesh->devices.size() == device_count;
    to.mesh = covers ? from.mesh : FlatMesh(Sequence(0, device_count));
  }
  if (std::optional<Sharding> moved = OnMesh(to, from.mesh)) {
    to = *std::move(moved);
  } else if (std::optional<Sharding> moved_back = OnMesh(from, to.mesh)) {
    from = *std::move(moved_back);
  }
  for (Sharding* sharding : {&from, &to}) {
    for (DimSharding& dim : sharding->dims) dim.axes = MergeAxes(dim.axes);
  }
  if (!SameMesh(from, to)) return false;
  from.manual = to.manual = JoinAxes(from.manual, Subtract(to.manual, from.manual));
  return Nest(from, to);
}

// The minor part of `axes` that has `size` devices, which divides the last of them.
Axes MinorPart(const Axes& axes, int64_t size) {
  const AxisRef& last = axes.back();
  return {{last.axis, last.pre_size * last.size / size, size}};
}

class Planner {
 public:
  Planner(const Shape& shape, Layout from, Layout to, int64_t device_count)
      : related_(Unify(from.sharding, to.sharding, device_count)),
        rank_(shape.rank()),
        start_(shape, from, device_count),
        to_(std::move(to)),
        cuts_(related_ ? UsedAxes(from.sharding) : Axes()) {
    // Axes that only the target has unreduced hold copies until the last step.
    const Axes kept =
        related_ ? Intersect(to_.sharding.unreduced, from.sharding.unreduced) : Axes();
    newly_unreduced_ = Subtract(to_.sharding.unreduced, kept);
    to_.sharding.unreduced = kept;
    const Axes wanted = UsedAxes(to_.sharding);
    cuts_.insert(cuts_.end(), wanted.begin(), wanted.end());
  }

  ReshardPlan Plan() && {
    if (start_.sharding().mesh->devices.size() == 1) SpreadFromOneDevice();
    if (!related_ && TilingAxes(to_.sharding).empty()) GatherOnSourceMesh();
    const std::vector<Route> reduced = Reductions(start_);
    for (const Route& route : reduced) {
      if (related_) Offer(ByGroups(route));
    }
    for (const Route& route : reduced) {
      if (!IsSettled(route)) TryExchanges(route);
    }
    if (!best_) {
      Route route = reduced.back();
      route.ExchangeTo(to_, std::numeric_limits<int64_t>::max());
      Offer(std::move(route));
    }
    best_->KeepOne(to_.sharding.mesh, newly_unreduced_);
    return best_->plan();
  }

 private:
  const Axes& Target(int64_t dim) const { return to_.sharding.dims[dim].axes; }
  Axes ToReduce(const Route& route) const {
    return Subtract(route.sharding().unreduced, to_.sharding.unreduced);
  }

  // The axes of `dim` that have to go, as parts that each go one way.
  Axes Surplus(const Route& route, int64_t dim) const {
    return Refine(Subtract(route.axes(dim), CommonPrefix(route.axes(dim), Target(dim))), cuts_);
  }

  // Those that it needs next, as far as they are not in `blocked`.
  Axes Wanted(const Route& route, int64_t dim, const Axes& blocked) const {
    if (!IsPrefix(route.axes(dim), Target(dim))) return {};
    Axes wanted = Refine(Subtract(Target(dim), route.axes(dim)), cuts_);
    auto is_blocked = [&](const AxisRef& part) { return Overlaps(Axes{part}, blocked); };
    wanted.erase(std::ranges::find_if(wanted, is_blocked), wanted.end());
    return wanted;
  }

  void Offer(Route route) {
    if (!route.feasible()) return;
    if (!best_ || route.plan().traffic.CheaperThan(best_->plan().traffic)) best_ = std::move(route);
  }

  // What the device that starts with the least of its new tile has to receive. Needs even
  // shards on one mesh.
  int64_t NeededBytes(const Route& route) const {
    Dims held(rank_, 0);
    for (int64_t dim = 0; dim < rank_; ++dim) {
      if (IsPrefix(route.axes(dim), Target(dim)) || IsPrefix(Target(dim), route.axes(dim))) {
        held[dim] = std::min(route.layout().tile[dim], to_.tile[dim]);
      }
    }
    return ByteCount(route.shape().type(), Product(to_.tile) - Product(held));
  }

  // Whether it is no use looking for a better way on from `route`.
  bool IsSettled(const Route& route) const {
    if (!best_) return false;
    const int64_t left = best_->plan().traffic.bytes - route.plan().traffic.bytes;
    return left <= 0 || (related_ && IsEven(route) && left <= NeededBytes(route));
  }

  bool IsEven(const Route& route) const {
    for (int64_t dim = 0; dim < rank_; ++dim) {
      for (const Layout* layout : {&route.layout(), &to_}) {
        const int64_t padded = layout->tile[dim] * layout->sharding.TileCount(dim);
        if (padded != route.shape().dim(dim)) return false;
      }
    }
    return true;
  }

  // Slices where that shrinks the shard for free, and reduces what is to be reduced.
  std::vector<Route> Reductions(const Route& start) const {
    if (ToReduce(start).empty()) return {start};
    std::vector<Route> routes;
    if (related_) {
      routes.push_back(start);
      SplitWherePossible(routes.back(), /*reduce=*/true);
      // An axis that cannot go to its place yet is still cheaper to scatter now and move later.
      Route early = routes.back();
      for (int64_t dim = 0; dim < rank_; ++dim) {
        early.Split(dim, Intersect(Target(dim), ToReduce(early)));
      }
      if (early.plan().steps.size() > routes.back().plan().steps.size()) routes.push_back(early);
      routes.push_back(start);
      SplitWherePossible(routes.back(), /*reduce=*/false);
    } else {
      routes.push_back(start);
      ScatterAnywhere(routes.back());
    }
    if (!related_ || !routes.back().feasible()) routes.push_back(start);
    for (Route& route : routes) route.AllReduce(ToReduce(route));
    return routes;
  }

  void ScatterAnywhere(Route& route) const {
    const Axes reduced = ToReduce(route);
    for (int64_t dim = 0; dim < rank_; ++dim) {
      if (route.layout().tile[dim] % AxesSize(reduced) == 0) return route.Split(dim, reduced);
    }
  }

  // Slices come first, so that the reduce-scatters have less to send.
  void SplitWherePossible(Route& route, bool reduce) const {
    for (int64_t dim = 0; dim < rank_; ++dim) {
      route.Split(dim, Wanted(route, dim, UsedAxes(route.sharding())));
    }
    for (int64_t dim = 0; reduce && dim < rank_; ++dim) {
      route.Split(dim, Wanted(route, dim, TilingAxes(route.sharding())));
    }
  }

  // Moves, in one all-to-all, every axis that is last in its dimension and next in another.
  bool MoveWherePossible(Route& route) const {
    std::vector<Axes> removed(rank_);
    std::vector<Axes> added(rank_);
    Axes moving;
    for (int64_t dim = 0; dim < rank_; ++dim) {
      removed[dim] = Surplus(route, dim);
      moving.insert(moving.end(), removed[dim].begin(), removed[dim].end());
    }
    for (size_t before = moving.size() + 1; moving.size() < before;) {
      before = moving.size();
      const Axes staying = Subtract(UsedAxes(route.sharding()), moving);
      Axes wanted;
      for (int64_t dim = 0; dim < rank_; ++dim) {
        added[dim] = Wanted(route, dim, staying);
        wanted.insert(wanted.end(), added[dim].begin(), added[dim].end());
      }
      moving.clear();
      for (Axes& parts : removed) {
        parts.erase(parts.begin(), LastRun(parts, wanted, /*inside=*/true));
        moving.insert(moving.end(), parts.begin(), parts.end());
      }
    }
    if (moving.empty()) return false;
    route.AllToAll(removed, added);
    return true;
  }

  // Where the minor parts begin that are all inside, or all outside, `others`.
  static Axes::iterator LastRun(Axes& parts, const Axes& others, bool inside) {
    auto ends_run = [&](const AxisRef& part) { return Overlaps(Axes{part}, others) != inside; };
    return std::find_if(parts.rbegin(), parts.rend(), ends_run).base();
  }

  // Gathers axes that the target has no use for, or failing that, one that is in the way.
  bool GatherSomething(Route& route) const {
    for (bool needed : {false, true}) {
      for (int64_t dim = 0; dim < rank_; ++dim) {
        Axes parts = Surplus(route, dim);
        if (parts.empty()) continue;
        parts.erase(parts.begin(),
                    needed ? parts.end() - 1 : LastRun(parts, TilingAxes(to_.sharding), false));
        if (parts.empty()) continue;
        route.AllGather(dim, MergeAxes(parts));
        return true;
      }
    }
    return false;
  }

  Route ByGroups(Route route) const {
    do {
      SplitWherePossible(route, /*reduce=*/false);
    } while (route.feasible() && (MoveWherePossible(route) || GatherSomething(route)));
    route.Retile(to_.tile);
    return route;
  }

  void TryExchanges(const Route& start) {
    const std::vector<Axes> extra = ExtraAxes(start);
    const bool refines = std::ranges::any_of(extra, [](const Axes& a) { return !a.empty(); });
    if (refines) ExchangeThenGather(start, extra);
    if (!IsSettled(start)) ExchangeThenGather(start, std::vector<Axes>(rank_));
    if (IsSettled(start)) return;
    Route balanced = Balance(start, extra);
    if (balanced.plan().steps.size() > start.plan().steps.size()) {
      ExchangeThenGather(std::move(balanced), extra);
    }
  }

  void ExchangeThenGather(Route route, const std::vector<Axes>& extra) {
    Layout finer = to_;
    for (int64_t dim = 0; dim < rank_; ++dim) {
      finer.sharding.dims[dim].axes = JoinAxes(Target(dim), extra[dim]);
      finer.tile[dim] = CeilDiv(to_.tile[dim], AxesSize(extra[dim]));
    }
    route.ExchangeTo(finer);
    if (!route.feasible()) return;
    for (int64_t dim = 0; dim < rank_; ++dim) route.AllGather(dim, extra[dim]);
    route.Retile(to_.tile);
    Offer(std::move(route));
  }

  // Replicated axes of the target along which to keep the array split while it travels, so that
  // each part crosses once and an all-gather makes the copies.
  std::vector<Axes> ExtraAxes(const Route& route) const {
    const Sharding& from = route.sharding();
    const int64_t senders = AxesSize(ReplicatedAxes(from));
    Axes spare = Refine(ReplicatedAxes(to_.sharding), cuts_);
    if (related_) {
      std::ranges::stable_partition(
          spare, [&](const AxisRef& part) { return Overlaps(Axes{part}, TilingAxes(from)); });
    }
    int64_t budget = AxesSize(spare) / std::gcd(AxesSize(spare), senders);
    std::vector<Axes> extra(rank_);
    // First to match the source's tiles, then wherever they divide.
    for (bool match : {true, false}) {
      for (int64_t dim = 0; dim < rank_; ++dim) {
        for (AxisRef& part : spare) {
          const int64_t count = AxesSize(Target(dim)) * AxesSize(extra[dim]);
          const int64_t room = match ? from.TileCount(dim) / std::gcd(from.TileCount(dim), count)
                                     : CeilDiv(to_.tile[dim], AxesSize(extra[dim]));
          const int64_t size = std::gcd(std::gcd(room, budget), part.size);
          extra[dim] = JoinAxes(extra[dim], {{part.axis, part.pre_size, size}});
          part = {part.axis, part.pre_size * size, part.size / size};
          budget /= size;
        }
      }
    }
    return extra;
  }

  // Brings the number of tiles in each dimension close to the target's, whichever axes that takes,
  // so that few permutes can finish the job.
  Route Balance(Route route, const std::vector<Axes>& extra) const {
    auto goal = [&](int64_t dim) { return AxesSize(Target(dim)) * AxesSize(extra[dim]); };
    auto common = [&](int64_t dim) { return std::gcd(goal(dim), AxesSize(route.axes(dim))); };
    for (int64_t dim = 0; dim < rank_; ++dim) {
      for (const AxisRef& spare : ReplicatedAxes(route.sharding())) {
        const int64_t size = std::gcd(goal(dim) / common(dim), spare.size);
        if (size > 1) route.Split(dim, MinorPart({spare}, size));
      }
      for (int64_t other = 0; other < rank_; ++other) {
        while (!route.axes(other).empty()) {
          const int64_t excess = AxesSize(route.axes(other)) / common(other);
          const int64_t size =
              std::gcd(std::gcd(goal(dim) / common(dim), excess), route.axes(other).back().size);
          if (size == 1) break;
          std::vector<Axes> removed(rank_);
          std::vector<Axes> added(rank_);
          removed[other] = added[dim] = MinorPart(route.axes(other), size);
          route.AllToAll(removed, added);
        }
      }
    }
    return route;
  }

  // A broadcast or a scatter is a sum to which all but one device bring zeros.
  void SpreadFromOneDevice() {
    const Mesh& mesh = *to_.sharding.mesh;
    auto owner = std::ranges::find(mesh.devices, start_.sharding().mesh->devices[0]);
    if (owner == mesh.devices.end() || mesh.devices.size() == 1) return;
    Planner spread = *this;
    spread.related_ = true;
    spread.start_.KeepOne(to_.sharding.mesh, MeshAxes(mesh), owner - mesh.devices.begin());
    for (const Route& route : spread.Reductions(spread.start_)) Offer(spread.ByGroups(route));
  }

  // A gather to devices of the source's own mesh is an all-gather that the others ignore.
  void GatherOnSourceMesh() {
    Dims holders = start_.sharding().mesh->devices;
    Dims receivers = to_.sharding.mesh->devices;
    std::ranges::sort(holders);
    std::ranges::sort(receivers);
    if (!std::ranges::includes(holders, receivers)) return;
    Route route = start_;
    route.AllReduce(ToReduce(route));
    for (int64_t dim = 0; dim < rank_; ++dim) route.AllGather(dim, Axes(route.axes(dim)));
    route.Retile(to_.tile);
    Offer(std::move(route));
  }

  bool related_;  // Whether the two layouts have the same mesh, cut in the same way.
  int64_t rank_;
  Route start_;
  Layout to_;
  Axes cuts_;  // Refining by these gives the parts that both layouts are made of.
  Axes newly_unreduced_;
  std::optional<Route> best_;
};

}  // namespace

ReshardPlan PlanReshard(const Shape& shape, const Layout& from, const Layout& to,
                        int64_t device_count) {
  if (shape.element_count() > 0) return Planner(shape, from, to, device_count).Plan();
  return {.steps = {{.kind = ReshardStep::Kind::kResize, .tile = to.tile}}};
}

}  // namespace meshloom
