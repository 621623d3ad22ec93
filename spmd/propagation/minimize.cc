#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "ir/analysis/min_cut.h"
#include "spmd/axes.h"
#include "spmd/costs.h"
#include "spmd/propagation/search.h"
#include "spmd/propagation/surroundings.h"

namespace meshloom::propagation {
namespace {

constexpr size_t kRegionSize = 160;
constexpr int kRounds = 6;
constexpr double kLeastGain = 0.01;
// For each byte that stacked loop state grows by. It is more than is saved by gathering all layers'
// weights at once, outside their loops.
constexpr double kCostPerStackedByte = 4;
constexpr int kOutside = -1;

// For an op that takes or stores part of its first operand, the slot of that part.
std::optional<int> SliceSlot(const Instruction& op) {
  if (op.is(Opcode::kDynamicUpdateSlice)) return 1;
  if (op.is(Opcode::kDynamicSlice) || op.is(Opcode::kGather)) return op.operands().size();
  return std::nullopt;
}

// The layouts that a value's consumers want, and how many want each.
class Demands {
 public:
  absl::Span<const LayoutId> layouts() const { return layouts_; }

  void Add(LayoutId layout, int count) {
    const size_t i = std::ranges::find(layouts_, layout) - layouts_.begin();
    if (i == layouts_.size()) {
      layouts_.push_back(layout);
      counts_.push_back(count);
    } else if ((counts_[i] += count) == 0) {
      layouts_.erase(layouts_.begin() + i);
      counts_.erase(counts_.begin() + i);
    }
  }

 private:
  std::vector<LayoutId> layouts_;
  std::vector<int> counts_;
};

class Minimizer {
 public:
  Minimizer(FlowGraph& graph, Splits& splits, Layouts& layouts)
      : graph_(graph),
        splits_(splits),
        layouts_(layouts),
        states_(graph.values.size()),
        member_of_(graph.nodes.size(), kOutside) {}

  void Run(int64_t room) {
    for (const FlowGraph::Node& node : graph_.nodes) first_splits_.push_back(node.split);
    for (size_t id = 0; id < states_.size(); ++id) {
      for (const Port& port : graph_.values[id].consumers) states_[id].demands.Add(At(port), 1);
      Recount(id);
    }
    Settle();
    // Each of these comes later because it is the first saving that would be found, and not the
    // best.
    tried_.clear();
    bool moved = false;
    for (size_t id = 0; id < graph_.nodes.size(); ++id) moved |= SplitSlicesInstead(id);
    if (moved) Settle();
    if (!LetScannedStacksGrow(room)) return;
    for (ValueState& state : states_) state.unsettled = true;
    Settle();
  }

 private:
  struct ValueState {
    Demands demands;
    double cost = 0;
    bool unsettled = true;  // Something near it has changed since it was last looked at.
  };

  // That `port` should have `layout`.
  struct Request {
    Port port;
    LayoutId layout;
  };

  // A node of the region. Its position is also its item in the cut.
  struct Member {
    int node;
    SplitId before;
    SplitId proposed;
  };

  // A member's wish for a value, if it stays as it was or if it changes.
  struct Wish {
    int value;
    LayoutId layout;
    bool if_changed;
    int member;

    auto operator<=>(const Wish&) const = default;
  };

  LayoutId At(const Port& port) const {
    return splits_[graph_.nodes[port.node].split].layouts[port.slot];
  }

  void Settle() {
    absl::flat_hash_set<uint64_t> hopeless;
    for (int round = 0; round < kRounds; ++round) {
      const std::vector<int> costly = CostlyValues();
      if (costly.empty()) break;
      const std::vector<uint64_t> surroundings = HashSurroundings(graph_);
      tried_.clear();
      for (int value : costly) {
        states_[value].unsettled = false;
        if (hopeless.contains(surroundings[value]) || states_[value].cost == 0) continue;
        if (!ImproveAround(value)) hopeless.insert(surroundings[value]);
      }
    }
  }

  int64_t StackBytes(SplitId split) const {
    return layouts_[splits_[split].layouts[0]]
        .LocalShape(splits_.FormOf(split).shapes[0])
        .byte_size();
  }

  // Lets stacks that began split along a scanned dimension be whole along it at no cost.
  bool LetScannedStacksGrow(int64_t room) {
    bool any = false;
    for (size_t id = 0; id < graph_.nodes.size(); ++id) {
      if (!graph_.nodes[id].scanned) continue;
      SplitId& first = first_splits_[id];
      Sharding whole = layouts_[splits_[first].layouts[0]];
      for (int64_t dim : *graph_.nodes[id].scanned) whole.dims[dim].axes.clear();
      const SplitId grown = splits_.Adopt(first, 0, layouts_.Intern(std::move(whole)));
      const int64_t growth = StackBytes(grown) - StackBytes(first);
      if (growth <= 0 || growth > room) continue;
      room -= growth;
      first = grown;
      for (int value : graph_.nodes[id].values) {
        if (value == FlowGraph::kFree) continue;
        for (const Port& port : graph_.values[value].consumers) {
          const FlowGraph::Node& user = graph_.nodes[port.node];
          const bool cuts = splits_.FormOf(user.split).op != nullptr && SliceSlot(*user.op);
          if (cuts && port.slot == 0) cuts_growing_stack_.insert(port.node);
        }
      }
      any = true;
    }
    return any;
  }

  // A loop that cuts slices along a split dimension communicates for each. Proposes to give those
  // axes to a dimension of the slices, which moves the array once instead.
  bool SplitSlicesInstead(int id) {
    const FlowGraph::Node& node = graph_.nodes[id];
    const std::optional<int> slot = SliceSlot(*node.op);
    const OpForm& form = splits_.FormOf(node.split);
    if (!slot || form.op == nullptr || node.runs <= 1) return false;
    const bool stores = node.op->is(Opcode::kDynamicUpdateSlice);
    if (stores && !IsBroughtTogether({id, *slot})) return false;
    Sharding uncut = layouts_[At({id, 0})];
    Axes axes;
    Dims kept;
    for (int64_t dim = 0; dim < form.shapes[0].rank(); ++dim) {
      const int64_t factor = form.FactorsOf(0)[dim];
      if (factor == ShardingRule::kWhole || !Contains(form.FactorsOf(*slot), factor)) {
        axes = JoinAxes(axes, std::exchange(uncut.dims[dim].axes, {}));
      } else if (form.shapes[0].dim(dim) > uncut.TileCount(dim)) {
        kept.push_back(dim);
      }
    }
    if (axes.empty()) return false;
    std::ranges::stable_partition(kept, [&](int64_t dim) {
      return form.shapes[0].dim(dim) % (uncut.TileCount(dim) * AxesSize(axes)) == 0;
    });
    bool improved = false;
    for (int64_t dim : kept) {
      Sharding moved = uncut;
      moved.dims[dim].axes = JoinAxes(moved.dims[dim].axes, axes);
      requests_.push_back({{id, 0}, layouts_.Intern(std::move(moved))});
      improved |= TryRequests(/*keep_partial_sums=*/stores);
    }
    return improved;
  }

  // Whether an operand is gathered or reduced on its way there, within the last few ops.
  bool IsBroughtTogether(Port port) const {
    constexpr int kMostSteps = 4;
    for (int step = 0; step < kMostSteps; ++step) {
      const FlowGraph::Node& node = graph_.nodes[port.node];
      if (node.uses.empty() || node.values[port.slot] == FlowGraph::kFree) break;
      const Port& producer = graph_.values[node.values[port.slot]].producer;
      if (At(producer) != At(port) && !UsedAxes(layouts_[At(producer)]).empty()) return true;
      port = {producer.node, 0};
    }
    return false;
  }

  bool Allows(const Port& port, int direction) const {
    return (graph_.nodes[port.node].directions & direction) != 0;
  }

  double CostOf(int id, LayoutId made, absl::Span<const LayoutId> wanted) {
    if (wanted.size() == 1 && wanted[0] == made) return 0;
    return graph_.values[id].runs * layouts_.Cost(graph_.values[id].array, made, wanted);
  }

  double OwnCost(int id, SplitId split) const {
    const FlowGraph::Node& node = graph_.nodes[id];
    double cost = splits_[split].cost;
    if (node.scanned) {
      cost += kCostPerStackedByte *
              std::max<int64_t>(StackBytes(split) - StackBytes(first_splits_[id]), 0);
    }
    // It is charged for all of its arrays on every trip, but touches only a slice.
    if (cuts_growing_stack_.contains(id)) {
      const int stacks = node.op->is(Opcode::kDynamicUpdateSlice) ? 2 : 1;
      cost -= kCostPerByteTouched * stacks * StackBytes(split);
    }
    return node.runs * cost;
  }

  // These two return the change in the total cost.
  double Recount(int id) {
    const double cost = CostOf(id, At(graph_.values[id].producer), states_[id].demands.layouts());
    return cost - std::exchange(states_[id].cost, cost);
  }

  double Assign(int id, SplitId split) {
    FlowGraph::Node& node = graph_.nodes[id];
    double change = OwnCost(id, split) - OwnCost(id, node.split);
    const Split& before = splits_[std::exchange(node.split, split)];
    const Split& after = splits_[split];
    for (size_t slot = 0; slot < node.values.size(); ++slot) {
      const int value = node.values[slot];
      if (value == FlowGraph::kFree || before.layouts[slot] == after.layouts[slot]) continue;
      if (slot < node.uses.size()) {
        states_[value].demands.Add(before.layouts[slot], -1);
        states_[value].demands.Add(after.layouts[slot], 1);
      }
      change += Recount(value);
    }
    return change;
  }

  std::vector<int> CostlyValues() {
    std::vector<int> values;
    for (size_t id = 0; id < states_.size(); ++id) {
      if (states_[id].unsettled && states_[id].cost > 0) values.push_back(id);
    }
    std::ranges::stable_sort(values, std::greater(), [&](int id) { return states_[id].cost; });
    return values;
  }

  // For each layout that the value is moved to: make it in that one, or use it in another.
  bool ImproveAround(int id) {
    const FlowGraph::Value& value = graph_.values[id];
    const absl::Span<const LayoutId> demands = states_[id].demands.layouts();
    std::vector<LayoutId> present = {At(value.producer)};
    std::ranges::remove_copy(demands, std::back_inserter(present), At(value.producer));
    for (size_t i = 1; i < present.size(); ++i) {
      AskProducer(value, present[i]);
      if (TryRequests()) return true;
      for (LayoutId other : present) {
        if (other == present[i] || !Allows(value.producer, kForwardAllowed)) continue;
        for (const Port& port : value.consumers) {
          if (At(port) == present[i]) requests_.push_back({port, other});
        }
        if (TryRequests()) return true;
      }
    }
    return false;
  }

  void AskProducer(const FlowGraph::Value& value, LayoutId layout) {
    auto may_ask = [&](const Port& port) {
      return At(port) == layout && Allows(port, kBackwardAllowed);
    };
    if (std::ranges::any_of(value.consumers, may_ask))
      requests_.push_back({value.producer, layout});
  }

  void AddCandidate(SplitId split, SplitId current) {
    if (split != current && std::ranges::count(candidates_, split) == 0)
      candidates_.push_back(split);
  }

  // The request fixes only the factors of its own slot. The others may stay, go, or follow a
  // neighbour.
  void FindCandidates(const Request& request) {
    const FlowGraph::Node& node = graph_.nodes[request.port.node];
    const int slot = request.port.slot;
    candidates_.clear();
    auto add = [&](SplitId base) {
      const SplitId split = splits_.Adopt(base, slot, request.layout);
      if (splits_[split].layouts[slot] != splits_[node.split].layouts[slot]) {
        AddCandidate(split, node.split);
      }
    };
    add(node.split);
    AddCandidate(splits_.Relocate(node.split, slot, request.layout), node.split);
    const OpForm& form = splits_.FormOf(node.split);
    if (form.FactorsOf(slot).size() == form.rule.factors.size() && form.shapes.size() <= 2) return;
    add(splits_.Least(node.split));
    for (int other = 0; other < node.values.size(); ++other) {
      const int id = node.values[other];
      if (id == FlowGraph::kFree || form.FactorsOf(other) == form.FactorsOf(slot)) continue;
      if (other < node.uses.size()) {
        add(splits_.Adopt(node.split, other, At(graph_.values[id].producer)));
      }
      for (LayoutId layout : states_[id].demands.layouts()) {
        add(splits_.Adopt(node.split, other, layout));
      }
    }
  }

  // Gives the node the cheapest of the candidates, and returns the change in the total cost.
  double AssignBestCandidate(int node) {
    double change = 0;
    std::pair<double, SplitId> best;
    for (SplitId split : candidates_) {
      change += Assign(node, split);
      if (split == candidates_[0] || change < best.first) best = {change, split};
    }
    Assign(node, best.second);
    return best.first;
  }

  void AskNeighbours(const Member& member, bool keep_partial_sums) {
    const FlowGraph::Node& node = graph_.nodes[member.node];
    for (int slot = 0; slot < node.values.size(); ++slot) {
      const LayoutId layout = splits_[member.proposed].layouts[slot];
      const int id = node.values[slot];
      if (id == FlowGraph::kFree || layout == splits_[member.before].layouts[slot]) continue;
      const FlowGraph::Value& value = graph_.values[id];
      const bool is_operand = slot < node.uses.size();
      if (!Allows({member.node}, is_operand ? kBackwardAllowed : kForwardAllowed)) continue;
      const bool kept = keep_partial_sums && !layouts_[At(value.producer)].unreduced.empty();
      if (is_operand && !kept) requests_.push_back({value.producer, layout});
      // A reshard only goes away once all who share it stop wanting it.
      const LayoutId abandoned = splits_[member.before].layouts[slot];
      if (is_operand && abandoned == At(value.producer)) continue;
      if (value.consumers.size() > kRegionSize) continue;
      for (const Port& port : value.consumers) {
        if (!is_operand || At(port) == abandoned) requests_.push_back({port, layout});
      }
    }
  }

  // Grants the requests and those that follow from them. Returns the change in the total cost.
  double GrowRegion(bool keep_partial_sums) {
    const size_t seeds = requests_.size();
    double change = 0;
    bool anything_new = false;
    for (size_t i = 0; i < requests_.size() && region_.size() < kRegionSize; ++i) {
      if (i == seeds && !anything_new) break;
      const Request request = requests_[i];
      const int id = request.port.node;
      if (member_of_[id] != kOutside || At(request.port) == request.layout) continue;
      FindCandidates(request);
      if (candidates_.empty()) continue;
      const SplitId before = graph_.nodes[id].split;
      change += AssignBestCandidate(id);
      member_of_[id] = region_.size();
      region_.push_back({id, before, graph_.nodes[id].split});
      // Starting again from the middle of this region would find the same.
      if (region_.size() <= kRegionSize / 2) {
        anything_new |= tried_.emplace(id, graph_.nodes[id].split).second;
      }
      AskNeighbours(region_.back(), keep_partial_sums);
    }
    requests_.clear();
    return change;
  }

  // An item that is chosen when any of the members changes, or else when all of them do.
  int ItemFor(absl::Span<const Wish> wishes) {
    if (wishes.size() == 1) return wishes[0].member;
    const int item = cut_.AddItem();
    for (const Wish& wish : wishes) {
      if (wish.if_changed) {
        cut_.AddPenalty(wish.member, item, MinCut::kForbidden);
      } else {
        cut_.AddPenalty(item, wish.member, MinCut::kForbidden);
      }
    }
    return item;
  }

  // Puts the cost of resharding one value into the cut. Where a cut cannot express it, the figure
  // errs on the high side.
  void PriceValue(int id, absl::Span<const Wish> wishes) {
    const Port& producer = graph_.values[id].producer;
    const int maker = member_of_[producer.node];
    const LayoutId made_after = At(producer);
    const LayoutId made_before =
        maker == kOutside ? made_after : splits_[region_[maker].before].layouts[producer.slot];

    outsiders_ = states_[id].demands;
    for (const Wish& wish : wishes) {
      if (wish.if_changed) outsiders_.Add(wish.layout, -1);
    }
    wanted_.assign(outsiders_.layouts().begin(), outsiders_.layouts().end());
    const double base_before = CostOf(id, made_before, wanted_);
    const double base_after = CostOf(id, made_after, wanted_);
    if (maker != kOutside) cut_.AddPrice(maker, base_after - base_before);

    while (!wishes.empty()) {
      const Wish first = wishes[0];
      auto differs = [&](const Wish& wish) {
        return wish.layout != first.layout || wish.if_changed != first.if_changed;
      };
      const size_t count = std::ranges::find_if(wishes, differs) - wishes.begin();
      const absl::Span<const Wish> group = wishes.first(count);
      wishes.remove_prefix(count);
      if (std::ranges::count(wanted_, first.layout) > 0) continue;
      wanted_.push_back(first.layout);
      const double before = CostOf(id, made_before, wanted_) - base_before;
      const double after = CostOf(id, made_after, wanted_) - base_after;
      wanted_.pop_back();
      const int item = ItemFor(group);
      if (first.if_changed) {
        cut_.AddPrice(item, after);
        if (before > after) cut_.AddPenalty(item, maker, before - after);
      } else {
        cut_.AddPrice(item, -std::min(before, after));
        if (after > before) cut_.AddPenalty(maker, item, after - before);
        if (after < before) cut_.AddPrice(maker, after - before);
      }
    }
  }

  void PriceRegion() {
    cut_.Clear();
    wishes_.clear();
    touched_.clear();
    for (const Member& member : region_) {
      const FlowGraph::Node& node = graph_.nodes[member.node];
      const Split& before = splits_[member.before];
      const Split& after = splits_[member.proposed];
      const int item = cut_.AddItem();
      cut_.AddPrice(item,
                    OwnCost(member.node, member.proposed) - OwnCost(member.node, member.before));
      for (size_t slot = 0; slot < node.values.size(); ++slot) {
        const int value = node.values[slot];
        if (value == FlowGraph::kFree || before.layouts[slot] == after.layouts[slot]) continue;
        touched_.push_back(value);
        if (slot >= node.uses.size()) continue;
        wishes_.push_back({value, before.layouts[slot], false, item});
        wishes_.push_back({value, after.layouts[slot], true, item});
      }
    }
    std::ranges::sort(wishes_);
    std::ranges::sort(touched_);
    touched_.erase(std::unique(touched_.begin(), touched_.end()), touched_.end());
    size_t next = 0;
    for (int value : touched_) {
      const size_t first = next;
      while (next < wishes_.size() && wishes_[next].value == value) ++next;
      PriceValue(value, absl::MakeConstSpan(wishes_).subspan(first, next - first));
    }
  }

  // Keeps the best part of what the requests lead to, if the true cost falls.
  // A cut undervalues scattering a partial sum unless its producer is left out.
  bool TryRequests(bool keep_partial_sums = false) {
    double change = GrowRegion(keep_partial_sums);
    PriceRegion();
    cut_.Solve();
    for (size_t i = 0; i < region_.size(); ++i) {
      if (!cut_.chosen(i)) change += Assign(region_[i].node, region_[i].before);
    }
    bool improved = false;
    for (size_t i = 0; i < region_.size(); ++i) {
      member_of_[region_[i].node] = kOutside;
      if (!cut_.chosen(i)) continue;
      if (change < -kLeastGain) {
        improved = true;
      } else {
        Assign(region_[i].node, region_[i].before);
      }
    }
    if (improved) {
      for (int value : touched_) states_[value].unsettled = true;
    }
    region_.clear();
    return improved;
  }

  FlowGraph& graph_;
  Splits& splits_;
  Layouts& layouts_;
  std::vector<ValueState> states_;
  std::vector<SplitId> first_splits_;                   // By node.
  absl::flat_hash_set<std::pair<int, SplitId>> tried_;  // Nodes and proposals, in this round.
  absl::flat_hash_set<int> cuts_growing_stack_;         // Nodes.

  // Of the region being tried.
  std::vector<Request> requests_;
  std::vector<Member> region_;
  std::vector<int> member_of_;  // By node.
  std::vector<int> touched_;    // Values.
  std::vector<Wish> wishes_;
  MinCut cut_;

  // Kept only for their memory.
  std::vector<SplitId> candidates_;
  Demands outsiders_;
  std::vector<LayoutId> wanted_;
};

}  // namespace

void MinimizeCost(FlowGraph& graph, Splits& splits, Layouts& layouts, int64_t room) {
  Minimizer(graph, splits, layouts).Run(room);
}

}  // namespace meshloom::propagation
