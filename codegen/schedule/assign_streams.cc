#include "codegen/schedule/assign_streams.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>
#include <vector>

namespace meshloom {
namespace {

// Positions are slots of the ordering; two stand for no step.
constexpr int kNothing = -2;
constexpr int kEntry = -1;

using Positions = PerStream<int>;

void Advance(Positions& positions, const Positions& others) {
  for (const Stream stream : kStreams)
    positions[stream] = std::max(positions[stream], others[stream]);
}

struct Lifetime {
  int first = kNothing;
  int last = kNothing;
  Positions last_on{kNothing};
  // The last steps that used memory which this may be given.
  Positions inherits_from{kNothing};
};

class StreamAssigner {
 public:
  StreamAssigner(const StepGraph& graph, const Ordering& ordering, bool nested,
                 HostProgram& program)
      : graph_(graph),
        slots_(ordering.slots),
        program_(program),
        positions_(slots_.size()),
        before_(slots_.size() + 1),
        events_(slots_.size() + 1),
        lifetimes_(graph.temporaries.size()) {
    for (const Stream link : kLinkStreams)
      seen_[link][Stream::kCompute] = nested ? kNothing : kEntry;
    for (int i = 0; i < slots_.size(); ++i) {
      positions_[slots_[i].step] = i;
      for (const int temporary : NodeAt(i).temporaries) {
        if (graph.temporaries[temporary].is_result) continue;
        Lifetime& life = lifetimes_[temporary];
        if (life.first == kNothing) life.first = i;
        life.last = life.last_on[StreamAt(i)] = i;
      }
    }
  }

  void Run(Block& block) {
    Positions last(kNothing);
    for (int i = 0; i < slots_.size(); ++i) {
      NodeAt(i).is_transfer() ? StartTransfer(i) : StartCompute(i);
      last[StreamAt(i)] = i;
      for (const int temporary : NodeAt(i).temporaries) {
        if (lifetimes_[temporary].last == i) Release(temporary, i + 1);
      }
    }
    AwaitTransfers(last, slots_.size());
    Splice(block);
  }

 private:
  const StepGraph::Node& NodeAt(int i) const { return graph_.nodes[slots_[i].step]; }
  Stream StreamAt(int i) const { return NodeAt(i).stream; }

  Positions LatestPredecessors(int i) const {
    Positions latest(kNothing);
    for (const int predecessor : NodeAt(i).predecessors) {
      const int position = positions_[predecessor];
      latest[StreamAt(position)] = std::max(latest[StreamAt(position)], position);
    }
    return latest;
  }

  // The latest transfers that are over by step i and hold memory, if the step needs any.
  Positions LatestToReclaim(int i) const {
    const auto begins_here = [&](int temporary) { return lifetimes_[temporary].first == i; };
    Positions latest(kNothing);
    if (NodeAt(i).inner_bytes == 0 && std::ranges::none_of(NodeAt(i).temporaries, begins_here)) {
      return latest;
    }
    for (const int temporary : held_) {
      for (const Stream link : kLinkStreams) {
        const int transfer = lifetimes_[temporary].last_on[link];
        if (transfer <= slots_[i].settled[link]) latest[link] = std::max(latest[link], transfer);
      }
    }
    return latest;
  }

  void StartCompute(int i) {
    Positions needed = LatestPredecessors(i);
    Advance(needed, LatestToReclaim(i));
    AwaitTransfers(needed, i);
    AllocateFor(i);
  }

  void StartTransfer(int i) {
    AwaitTransfers(LatestToReclaim(i), i);
    AllocateFor(i);
    Positions needed = LatestPredecessors(i);
    needed[Stream::kCompute] = std::max(needed[Stream::kCompute], kEntry);
    for (const int temporary : NodeAt(i).temporaries) {
      Advance(needed, lifetimes_[temporary].inherits_from);
    }
    Await(StreamAt(i), needed, i);
  }

  // Returns whether `stream` had to wait for any of `steps`.
  bool Await(Stream stream, const Positions& steps, int position) {
    bool waits = false;
    for (const Stream other : kStreams) {
      if (other == stream || steps[other] <= seen_[stream][other]) continue;
      seen_[stream][other] = steps[other];
      Insert(position, stream, Wait{RecordAfter(steps[other], other)});
      waits = true;
    }
    return waits;
  }

  void AwaitTransfers(const Positions& steps, int position) {
    if (!Await(Stream::kCompute, steps, position)) return;
    for (const int temporary : std::exchange(held_, {})) Release(temporary, position);
  }

  void AllocateFor(int i) {
    for (const int temporary : NodeAt(i).temporaries) {
      if (lifetimes_[temporary].first != i) continue;
      lifetimes_[temporary].inherits_from = last_on_freed_;
      Insert(i, StreamAt(i), Allocate{graph_.temporaries[temporary].buffer});
    }
    // A loop's own temporaries are freed by its end. Those on the host count as no bytes.
    if (NodeAt(i).inner_bytes > 0 || NodeAt(i).holds[Stream::kCopy]) {
      last_on_freed_[Stream::kCompute] = i;
    }
  }

  void Release(int temporary, int position) {
    const Positions& last = lifetimes_[temporary].last_on;
    const auto in_flight = [&](Stream link) { return last[link] > seen_[Stream::kCompute][link]; };
    if (std::ranges::any_of(kLinkStreams, in_flight)) return held_.push_back(temporary);
    Advance(last_on_freed_, last);
    Insert(position, Stream::kCompute, Free{graph_.temporaries[temporary].buffer});
  }

  int RecordAfter(int step, Stream stream) {
    std::optional<int>& event = events_[step + 1];
    if (!event) {
      event = program_.event_count++;
      before_[step + 1].push_front({.stream = stream, .action = Record{*event}});
    }
    return *event;
  }

  template <typename Action>
  void Insert(int position, Stream stream, Action action) {
    before_[position].push_back({.stream = stream, .action = action});
  }

  void Splice(Block& block) {
    Block result;
    for (size_t i = 0; i <= slots_.size(); ++i) {
      for (Step& step : before_[i]) result.push_back(std::move(step));
      if (i == slots_.size()) break;
      result.push_back(std::move(block[slots_[i].step]));
      result.back().stream = StreamAt(i);
    }
    block = std::move(result);
  }

  const StepGraph& graph_;
  const std::vector<Ordering::Slot>& slots_;
  HostProgram& program_;
  std::vector<int> positions_;              // By step.
  std::vector<std::list<Step>> before_;     // By position.
  std::vector<std::optional<int>> events_;  // By position: the one recorded just before.
  std::vector<Lifetime> lifetimes_;         // By temporary.

  std::vector<int> held_;  // Temporaries that only a transfer still in flight keeps alive.
  PerStream<Positions> seen_{Positions(kEntry)};  // The steps that each stream has waited for.
  Positions last_on_freed_{kNothing};
};

}  // namespace

void AssignStreams(Block& block, const StepGraph& graph, const Ordering& ordering, bool nested,
                   HostProgram& program) {
  StreamAssigner(graph, ordering, nested, program).Run(block);
}

}  // namespace meshloom
