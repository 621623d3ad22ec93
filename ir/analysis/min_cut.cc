#include "ir/analysis/min_cut.h"

#include <algorithm>
#include <utility>

namespace meshloom {
namespace {

constexpr double kNegligible = 1e-4;

}  // namespace

void MinCut::Clear() {
  items_.clear();
  arcs_.clear();
  searches_ = 0;
}

int MinCut::AddItem() {
  items_.emplace_back();
  return items_.size() - 1;
}

void MinCut::AddPenalty(int chosen, int not_chosen, double penalty) {
  const int arc = arcs_.size();
  arcs_.push_back({not_chosen, std::exchange(items_[chosen].first_arc, arc), penalty});
  arcs_.push_back({chosen, std::exchange(items_[not_chosen].first_arc, arc + 1), 0});
}

int MinCut::FindSink(int source) {
  items_[source].search = ++searches_;
  reached_.assign(1, source);
  for (size_t i = 0; i < reached_.size(); ++i) {
    for (int arc = items_[reached_[i]].first_arc; arc >= 0; arc = arcs_[arc].next) {
      Item& next = items_[arcs_[arc].to];
      if (arcs_[arc].capacity < kNegligible || next.chosen || next.search == searches_) continue;
      next.search = searches_;
      next.reached_by = arc;
      if (next.price > kNegligible) return arcs_[arc].to;
      reached_.push_back(arcs_[arc].to);
    }
  }
  return -1;
}

// Each item's gain flows along the penalties to pay others' prices. A gain that has nowhere left
// to go pays for everything that it reaches.
void MinCut::Solve() {
  for (int source = 0; source < items_.size(); ++source) {
    while (items_[source].price < -kNegligible && !items_[source].chosen) {
      const int sink = FindSink(source);
      if (sink < 0) {
        for (int item : reached_) items_[item].chosen = true;
        break;
      }
      auto previous = [&](int item) { return arcs_[items_[item].reached_by ^ 1].to; };
      double flow = std::min(-items_[source].price, items_[sink].price);
      for (int item = sink; item != source; item = previous(item)) {
        flow = std::min(flow, arcs_[items_[item].reached_by].capacity);
      }
      for (int item = sink; item != source; item = previous(item)) {
        arcs_[items_[item].reached_by].capacity -= flow;
        arcs_[items_[item].reached_by ^ 1].capacity += flow;
      }
      items_[source].price += flow;
      items_[sink].price -= flow;
    }
  }
}

}  // namespace meshloom
