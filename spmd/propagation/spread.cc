#include <algorithm>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "spmd/propagation/search.h"

namespace meshloom::propagation {
namespace {

// The less an op has to choose, the sooner it hears from its neighbours. A broadcast's small
// operand should have the least say in its large result.
int Urgency(const OpForm& form) {
  if (form.op == nullptr) return 0;
  if (form.op->is(Opcode::kBroadcast)) return 2;
  const bool parallel = std::ranges::all_of(
      form.rule.factors, [](const Factor& factor) { return factor.kind != Factor::Kind::kSummed; });
  return parallel ? 0 : 1;
}

class Spreader {
 public:
  Spreader(FlowGraph& graph, Splits& splits)
      : graph_(graph), splits_(splits), queued_(graph.nodes.size()) {
    for (const FlowGraph::Value& value : graph.values) unheard_.push_back(value.consumers);
  }

  void Run() {
    for (int id = 0; id < graph_.nodes.size(); ++id) {
      const FlowGraph::Node& node = graph_.nodes[id];
      if (!splits_[node.split].mesh->devices.empty() ||
          splits_.FormOf(node.split).global_slot >= 0) {
        QueueNeighbours(id);
      }
    }
    while (!queue_.empty()) {
      const int id = queue_.top().second;
      queue_.pop();
      queued_[id] = false;
      FlowGraph::Node& node = graph_.nodes[id];
      const SplitId before = node.split;
      Listen(node);
      if (node.split != before) QueueNeighbours(id);
    }
  }

 private:
  void Queue(int id) {
    if (queued_[id]) return;
    queued_[id] = true;
    queue_.emplace(Urgency(splits_.FormOf(graph_.nodes[id].split)), id);
  }

  void QueueNeighbours(int id) {
    const FlowGraph::Node& node = graph_.nodes[id];
    for (int slot = 0; slot < node.values.size(); ++slot) {
      if (node.values[slot] == FlowGraph::kFree) continue;
      const FlowGraph::Value& value = graph_.values[node.values[slot]];
      if (slot < node.uses.size()) {
        unheard_[node.values[slot]].push_back({id, slot});
        Queue(value.producer.node);
      } else {
        for (const Port& consumer : value.consumers) Queue(consumer.node);
      }
    }
  }

  void Hear(FlowGraph::Node& node, int slot, const Port& from, int direction) {
    const FlowGraph::Node& neighbour = graph_.nodes[from.node];
    if ((neighbour.directions & direction) == 0) return;
    node.split = splits_.Extend(node.split, slot, splits_[neighbour.split].layouts[from.slot]);
  }

  // Larger arrays go first, as they cost the most to move.
  void Listen(FlowGraph::Node& node) {
    const std::vector<Shape>& shapes = splits_.FormOf(node.split).shapes;
    slots_.clear();
    for (int slot = 0; slot < shapes.size(); ++slot) {
      if (node.values[slot] != FlowGraph::kFree)
        slots_.emplace_back(-shapes[slot].byte_size(), slot);
    }
    std::ranges::sort(slots_);
    for (const auto& [order, slot] : slots_) {
      const FlowGraph::Value& value = graph_.values[node.values[slot]];
      if (slot < node.uses.size()) {
        Hear(node, slot, value.producer, kForwardAllowed);
      } else {
        for (const Port& consumer : std::exchange(unheard_[node.values[slot]], {})) {
          Hear(node, slot, consumer, kBackwardAllowed);
        }
      }
    }
  }

  FlowGraph& graph_;
  Splits& splits_;
  std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>> queue_;
  std::vector<bool> queued_;
  std::vector<std::vector<Port>> unheard_;  // By value: the consumers with news for its producer.
  std::vector<std::pair<int64_t, int>> slots_;
};

}  // namespace

void SpreadShardings(FlowGraph& graph, Splits& splits) { Spreader(graph, splits).Run(); }

}  // namespace meshloom::propagation
