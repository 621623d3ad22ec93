#include "codegen/schedule/hide_latency.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <optional>
#include <ranges>
#include <set>
#include <utility>

#include "codegen/schedule/memory_outlook.h"
#include "codegen/schedule/step_cost.h"

namespace meshloom {
namespace {

// How many steps are considered for one slot, which keeps scheduling linear.
constexpr int kTransfersInView = 32;
constexpr int kComputesInView = 16;
// Fetches start as early as they would have to if they took this many times as long.
constexpr double kFetchMargin = 2;

class ListScheduler {
 public:
  ListScheduler(const StepGraph& graph, int64_t budget, Tactic tactic)
      : nodes_(graph.nodes),
        graph_(graph),
        tactic_(tactic),
        outlook_(graph),
        budget_(std::max(budget, outlook_.peak())),
        states_(nodes_.size()),
        last_slots_(graph.temporaries.size(), PerStream<int>(-1)),
        work_before_(nodes_.size() + 1) {
    for (int i = nodes_.size() - 1; i >= 0; --i) {
      State& state = states_[i];
      state = {.unfinished = static_cast<int>(nodes_[i].predecessors.size()),
               .feeds = IsCollective(i) ? i : static_cast<int>(nodes_.size())};
      for (const int next : nodes_[i].successors) {
        state.feeds = std::min(state.feeds, states_[next].feeds);
      }
      if (nodes_[i].is_transfer()) {
        links_[nodes_[i].stream].waiting.insert(i);
      } else {
        work_before_[state.feeds] += nodes_[i].cost.seconds;
        if (state.unfinished == 0) MakeReady(i);
      }
    }
    SetDueDates();
  }

  Ordering Run() && {
    while (result_.slots.size() < nodes_.size()) {
      const std::optional<int> compute = ChooseCompute();
      // A transfer that could start during the next compute step must be issued before it.
      const double next_seconds = compute ? nodes_[*compute].cost.seconds : 0;
      if (const std::optional<int> collective = ChooseCollective(now_ + next_seconds)) {
        Issue(*collective);
      } else if (const std::optional<int> copy = ChooseCopy(next_seconds)) {
        Issue(*copy);
      } else if (compute) {
        Compute(*compute);
      } else {
        AwaitTransfer();
      }
    }
    result_.seconds = std::max({now_, network_.free, host_link_.free});
    return std::move(result_);
  }

 private:
  struct State {
    // A transfer may be issued behind one that is in flight; a compute step waits for its end.
    int unfinished = 0;
    int feeds = 0;  // The first collective that depends on it.
    bool taken = false;
    double earliest = 0;  // Of a transfer: when those that it needs from the other link end.
    double due = 0;       // Of a fetch: after how many seconds of compute it should start.
  };

  struct Flight {
    int slot;
    double end;
    int64_t held_bytes = 0;  // Of temporaries that only this transfer still needs.
  };

  struct Link {
    std::set<int> waiting;  // All transfers that are not issued yet.
    std::deque<Flight> flights;
    double free = 0;
  };

  bool IsCollective(int step) const { return nodes_[step].stream == Stream::kCommunication; }

  // The block's own order has each fetch just before it is needed, and fetches queue for one link.
  void SetDueDates() {
    double work = 0;
    for (const StepGraph::Node& node : nodes_) work += node.is_transfer() ? 0 : node.cost.seconds;
    double next_due = work;
    for (int i = nodes_.size() - 1; i >= 0; --i) {
      const StepGraph::Node& node = nodes_[i];
      if (!node.is_transfer()) work -= node.cost.seconds;
      if (!node.is_fetch) continue;
      states_[i].due = next_due = std::min(next_due, work) - kFetchMargin * node.cost.seconds;
    }
  }

  void MakeReady(int step) {
    in_order_.insert(step);
    by_urgency_.emplace(states_[step].feeds, step);
  }

  void Release(int step, bool transfers) {
    for (const int next : nodes_[step].successors) {
      if (nodes_[next].is_transfer() != transfers) continue;
      if (--states_[next].unfinished == 0 && !transfers) MakeReady(next);
    }
  }

  bool Fits(int step) {
    if (step != first_left_ && tactic_ == Tactic::kKeepOrder) return false;
    const int64_t fresh = outlook_.NewBytes(step);
    if (alive_bytes_ + fresh + nodes_[step].inner_bytes > budget_) return false;
    return step == first_left_ || fresh == 0 || outlook_.PeakAfter(step) <= budget_;
  }

  // For how long the network will be idle before the next collective that is not ready.
  struct Lull {
    int transfer = -1;
    double seconds = -std::numeric_limits<double>::infinity();
  };

  Lull ComingLull() {
    double backlog = std::max(0.0, network_.free - now_);
    for (const int transfer : network_.waiting | std::views::take(kTransfersInView)) {
      if (states_[transfer].unfinished > 0) return {transfer, work_before_[transfer] - backlog};
      if (transfer == *network_.waiting.begin() && !Fits(transfer)) break;
      backlog += nodes_[transfer].cost.seconds;
    }
    return {};
  }

  // Whether the step is all that another transfer still waits for, which could then use the lull.
  bool Fills(int step, const Lull& lull) const {
    return states_[step].feeds != lull.transfer &&
           std::ranges::any_of(nodes_[step].successors, [&](int next) {
             return IsCollective(next) && states_[next].unfinished == 1 &&
                    nodes_[next].cost.seconds / 2 <= lull.seconds;
           });
  }

  std::optional<int> FirstThatFits(auto&& steps) {
    for (const int step : steps) {
      if (Fits(step)) return step;
    }
    return std::nullopt;
  }

  std::optional<int> ChooseCompute() {
    if (in_order_.empty()) return std::nullopt;
    const Lull lull = ComingLull();
    const auto in_view = std::views::take(kComputesInView);
    if (lull.seconds + nodes_[*in_order_.begin()].cost.seconds > 0) {
      const auto fills = std::views::filter(
          [&](int step) { return tactic_ == Tactic::kFillLink && Fills(step, lull); });
      if (const auto step = FirstThatFits(in_order_ | in_view | fills)) return step;
      if (const auto step = FirstThatFits(by_urgency_ | in_view | std::views::values)) return step;
    }
    return FirstThatFits(in_order_ | in_view);
  }

  // A transfer overtakes one that is not ready only if it will be half over by the time that is.
  std::optional<int> ChooseCollective(double horizon) {
    if (network_.free > horizon) return std::nullopt;
    std::optional<double> window;
    bool short_of_memory = false;
    for (const int transfer : network_.waiting | std::views::take(kTransfersInView)) {
      if (states_[transfer].unfinished > 0) {
        if (!window) window = work_before_[transfer] - std::max(0.0, network_.free - now_);
        continue;
      }
      if (states_[transfer].earliest > horizon) continue;
      // A later prefetch must not take the memory that an earlier transfer waits for.
      if (short_of_memory && nodes_[transfer].predecessors.empty()) continue;
      if (window && *window < nodes_[transfer].cost.seconds / 2) continue;
      if (Fits(transfer)) return transfer;
      short_of_memory = true;
    }
    return std::nullopt;
  }

  std::optional<int> ChooseCopy(double next_seconds) {
    const double horizon = now_ + next_seconds;
    if (host_link_.free > horizon) return std::nullopt;
    bool fetches_wait = false;  // A later one must not take the memory of an earlier.
    for (const int copy : host_link_.waiting | std::views::take(kTransfersInView)) {
      const State& state = states_[copy];
      if (state.unfinished > 0 || state.earliest > horizon) continue;
      const bool early = nodes_[copy].is_fetch && copy != first_left_ &&
                         (fetches_wait || work_done_ + next_seconds < state.due);
      if (!early && Fits(copy)) return copy;
      fetches_wait |= nodes_[copy].is_fetch;
    }
    return std::nullopt;
  }

  // The transfer that keeps a temporary alive for longest, if any still does.
  Flight* HolderOf(int temporary) {
    Flight* last = nullptr;
    for (const Stream stream : kLinkStreams) {
      std::deque<Flight>& flights = links_[stream].flights;
      const auto found = std::ranges::find(flights, last_slots_[temporary][stream], &Flight::slot);
      if (found != flights.end() && (last == nullptr || found->end > last->end)) last = &*found;
    }
    return last;
  }

  void Take(int step) {
    const int slot = result_.slots.size();
    result_.slots.push_back({step, settled_});
    states_[step].taken = true;
    while (first_left_ < nodes_.size() && states_[first_left_].taken) ++first_left_;
    alive_bytes_ += outlook_.NewBytes(step);
    result_.peak_bytes = std::max(result_.peak_bytes, alive_bytes_ + nodes_[step].inner_bytes);
    for (const int temporary : nodes_[step].temporaries) {
      last_slots_[temporary][nodes_[step].stream] = slot;
    }
    for (const int temporary : outlook_.Take(step)) {
      const int64_t bytes = graph_.temporaries[temporary].bytes;
      if (Flight* holder = HolderOf(temporary)) {
        holder->held_bytes += bytes;
      } else {
        alive_bytes_ -= bytes;
      }
    }
    Release(step, /*transfers=*/true);
  }

  void Issue(int step) {
    const StepGraph::Node& node = nodes_[step];
    Link& link = links_[node.stream];
    const double start = std::max({link.free, now_, states_[step].earliest}) +
                         (link.flights.empty() ? graph_.wait_seconds : 0);
    link.free = start + node.cost.seconds;
    link.flights.push_back({static_cast<int>(result_.slots.size()), link.free});
    link.waiting.erase(step);
    for (const int next : node.successors) {
      if (nodes_[next].stream != node.stream) states_[next].earliest = link.free;
    }
    Take(step);
  }

  void Compute(int step) {
    const StepGraph::Node& node = nodes_[step];
    in_order_.erase(step);
    by_urgency_.erase({states_[step].feeds, step});
    work_before_[states_[step].feeds] -= node.cost.seconds;
    work_done_ += node.cost.seconds;
    Take(step);
    Release(step, /*transfers=*/false);

    for (const Stream stream : kLinkStreams) {
      if (node.holds[stream]) now_ = std::max(now_, links_[stream].free);
    }
    now_ =
        std::max(EndBeside(network_, node.cost.seconds), EndBeside(host_link_, node.cost.seconds));
    for (const Stream stream : kLinkStreams) {
      if (node.holds[stream]) links_[stream].free = now_;
    }
    Land();
  }

  // When work that starts now ends, slowed by the transfers on `link`.
  double EndBeside(const Link& link, double seconds) const {
    double time = now_;
    for (const Flight& flight : link.flights) {
      const double pace = PaceBeside(nodes_[result_.slots[flight.slot].step].cost);
      const double beside = std::max(0.0, flight.end - time);
      const double spent = pace * beside > seconds ? seconds / pace : beside;
      time += spent;
      seconds -= pace * spent;
      if (spent < beside) break;
    }
    return time + std::max(0.0, seconds);
  }

  void AwaitTransfer() {
    double first_end = std::numeric_limits<double>::infinity();
    for (const Link* link : {&network_, &host_link_}) {
      if (!link->flights.empty()) first_end = std::min(first_end, link->flights.front().end);
    }
    now_ = std::max(now_, first_end) + graph_.wait_seconds;
    Land();
  }

  // Ends the transfers whose time is up.
  void Land() {
    for (const Stream stream : kLinkStreams) {
      std::deque<Flight>& flights = links_[stream].flights;
      for (; !flights.empty() && flights.front().end <= now_; flights.pop_front()) {
        settled_[stream] = flights.front().slot;
        alive_bytes_ -= flights.front().held_bytes;
        Release(result_.slots[settled_[stream]].step, /*transfers=*/false);
      }
    }
  }

  const std::vector<StepGraph::Node>& nodes_;
  const StepGraph& graph_;
  const Tactic tactic_;
  MemoryOutlook outlook_;
  const int64_t budget_;
  std::vector<State> states_;
  std::vector<PerStream<int>> last_slots_;  // By temporary.
  std::vector<double> work_before_;         // By collective: the compute left that feeds it first.

  PerStream<Link> links_;
  Link& network_ = links_[Stream::kCommunication];
  Link& host_link_ = links_[Stream::kCopy];
  // The compute steps that are ready.
  std::set<int> in_order_;
  std::set<std::pair<int, int>> by_urgency_;
  int first_left_ = 0;
  PerStream<int> settled_{-1};
  double now_ = 0;
  double work_done_ = 0;
  int64_t alive_bytes_ = 0;
  Ordering result_;
};

}  // namespace

Ordering HideLatency(const StepGraph& graph, int64_t budget, Tactic tactic) {
  return ListScheduler(graph, budget, tactic).Run();
}

}  // namespace meshloom
