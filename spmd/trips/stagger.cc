#include "spmd/trips/stagger.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <utility>

#include "ir/analysis/strides.h"
#include "ir/builder.h"
#include "ir/rewrite.h"

namespace meshloom::trips {
namespace {

// By id: the copies of the body's ops for one trip, so far.
using Trip = Instructions;

// What passes from one round to the next. Round k runs trip k on time, the trip before it behind,
// and the trip after it ahead.
struct Progress {
  Instructions state;
  Trip previous;
  Trip current;
};

Instruction* Advanced(Builder& b, Instruction* counter, int64_t distance) {
  if (distance == 0) return counter;
  return b.Binary(distance > 0 ? Opcode::kAdd : Opcode::kSubtract, counter,
                  b.FillInteger(counter->shape, std::abs(distance)));
}

// Readers were laid out for a loop's state, which is dense.
Instruction* AsState(Builder& b, Instruction* value) {
  return IsView(*value) ? b.Unary(Opcode::kCopy, value) : value;
}

class Staggerer {
 public:
  Staggerer(const Body& body, const Phases& phases)
      : body_(body),
        phases_(phases),
        counted_(body.counted),
        outside_(*body.loop.op),
        arrived_(phases.CarriedInto(Phase::kOnTime)),
        owed_(phases.CarriedInto(Phase::kBehind)) {}

  absl::Status Run(int64_t stride) {
    Progress progress = {body_.loop.inits(), NewTrip(), NewTrip()};
    for (int64_t index = 0; index < progress.state.size(); ++index) {
      if (Changes(index)) progress.state[index] = AsState(outside_, progress.state[index]);
    }
    const int64_t first = phases_.Any(Phase::kBehind) ? 1 : 0;
    const int64_t end = counted_.trips - (phases_.Any(Phase::kAhead) ? 1 : 0);
    const int64_t repeats = (end - first) / stride;
    for (int64_t round = -1; round <= counted_.trips; ++round) {
      if (round == first && repeats > 1) {
        round += repeats * stride;
        MESHLOOM_TRY(Repeat(progress, first, round, stride));
      }
      Round(outside_, progress, [&](int64_t offset) {
        const int64_t trip = round + offset;
        return trip >= 0 && trip < counted_.trips ? CounterAt(outside_, trip) : nullptr;
      });
    }
    progress.state[counted_.index] = CounterAt(outside_, counted_.trips);
    MESHLOOM_TRY(outside_.status());
    for (Instruction* reader : Instructions(body_.loop.op->users())) {
      reader->ReplaceWith(progress.state[reader->as<TupleIndexAttrs>().index]);
      outside_.computation().Remove(reader);
    }
    spare_.push_back(body_.loop.op->operand(0));
    outside_.computation().Remove(body_.loop.op);
    // Now, since a loop around this one would take them for readers.
    for (Instruction* op : std::views::reverse(spare_)) {
      if (op->users().empty() && !op->is_root()) op->parent().Remove(op);
    }
    return absl::OkStatus();
  }

 private:
  Trip NewTrip() const { return Trip(body_.loop.body().id_bound()); }

  bool Changes(int64_t index) const {
    return index != counted_.index && !IsLoopInvariant(*body_.loop.op, index);
  }

  Instruction* CounterAt(Builder& b, int64_t trip) const {
    return b.FillInteger(body_.loop.inits()[counted_.index]->shape,
                         counted_.start + trip * counted_.step);
  }

  // `counter_of` gives the counter for a trip relative to the round's, or null if there is none.
  void Round(Builder& b, Progress& progress,
             absl::FunctionRef<Instruction*(int64_t offset)> counter_of) {
    Trip next = NewTrip();
    RunPhase(b, Phase::kBehind, counter_of(-1), progress.previous, progress.state);
    RunPhase(b, Phase::kOnTime, counter_of(0), progress.current, progress.state);
    RunPhase(b, Phase::kAhead, counter_of(1), next, progress.state);
    progress.previous = std::exchange(progress.current, std::move(next));
  }

  // Free ops are copied as soon as they can be, and most of those copies stay unread.
  void RunPhase(Builder& b, Phase phase, Instruction* counter, Trip& trip, Instructions& state) {
    if (counter == nullptr || !phases_.Any(phase)) return;
    for (const Instruction* op : body_.ops) {
      if (trip[op->id()] != nullptr || !(body_.IsFree(*op) || phases_.Of(*op) == phase)) continue;
      if (const std::optional<int64_t> index = StateIndex(*op)) {
        trip[op->id()] = index == counted_.index ? counter : state[*index];
        continue;
      }
      Instructions operands;
      for (const Instruction* operand : op->operands()) operands.push_back(trip[operand->id()]);
      if (std::ranges::count(operands, nullptr) > 0) continue;
      trip[op->id()] = b.computation().AddClone(*op, operands);
      if (body_.IsFree(*op)) spare_.push_back(trip[op->id()]);
    }
    for (int64_t index = 0; index < state.size(); ++index) {
      if (!Changes(index) || phases_.OfState(index) != phase) continue;
      state[index] = AsState(b, trip[body_.loop.updates()[index]->id()]);
    }
  }

  // The new loop's state: the old one's, and then the carried values.
  Instruction* Pack(Builder& b, const Progress& progress, Instruction* counter) const {
    Instructions elements = progress.state;
    elements[counted_.index] = counter;
    for (const Instruction* op : arrived_) elements.push_back(progress.current[op->id()]);
    for (const Instruction* op : owed_) {
      if (!phases_.StateHolding(*op)) elements.push_back(progress.previous[op->id()]);
    }
    return b.Tuple(elements);
  }

  Progress Unpack(Builder& b, Instruction* tuple) const {
    Progress progress = {ResultsOf(b, tuple), NewTrip(), NewTrip()};
    size_t next = body_.loop.inits().size();
    for (const Instruction* op : arrived_) progress.current[op->id()] = progress.state[next++];
    for (const Instruction* op : owed_) {
      const std::optional<int64_t> index = phases_.StateHolding(*op);
      progress.previous[op->id()] = progress.state[index ? *index : next++];
    }
    progress.state.resize(body_.loop.inits().size());
    return progress;
  }

  // A loop over the rounds in [first, end).
  absl::Status Repeat(Progress& progress, int64_t first, int64_t end, int64_t stride) {
    const Instruction& old = *body_.loop.op;
    Module& module = old.parent().parent();
    Instruction* start = Pack(outside_, progress, CounterAt(outside_, first));

    Builder test(*module.AddComputation(old.called[0]->name), old.origin);
    Instruction* count = test.Element(test.Parameter(start->shape, "state"), counted_.index);
    test.computation().set_root(test.Compare(counted_.step > 0 ? Comparison::kLt : Comparison::kGt,
                                             count, CounterAt(test, end)));

    Builder b(*module.AddComputation(old.called[1]->name), old.origin);
    Progress inside = Unpack(b, b.Parameter(start->shape, "state"));
    Instruction* counter = inside.state[counted_.index];
    for (int64_t round = 0; round < stride; ++round) {
      Round(b, inside,
            [&](int64_t offset) { return Advanced(b, counter, (round + offset) * counted_.step); });
    }
    b.computation().set_root(Pack(b, inside, Advanced(b, counter, stride * counted_.step)));
    MESHLOOM_TRY(test.status());
    MESHLOOM_TRY(b.status());

    Instruction* loop = outside_.Add(Opcode::kWhile, {start}, WhileAttrs{},
                                     {&test.computation(), &b.computation()});
    loop->name = old.name;
    progress = Unpack(outside_, loop);
    for (int64_t index = 0; index < progress.state.size(); ++index) {
      if (!Changes(index)) progress.state[index] = start->operand(index);
    }
    return absl::OkStatus();
  }

  const Body& body_;
  const Phases& phases_;
  const CountedLoop& counted_;
  Builder outside_;
  const Instructions arrived_;  // Of the current trip, from its phase ahead.
  const Instructions owed_;     // Of the previous trip, for its phase behind.
  Instructions spare_;          // Those that may turn out unread.
};

}  // namespace

absl::Status Stagger(const Body& body, const Phases& phases, int64_t stride) {
  return Staggerer(body, phases).Run(stride);
}

}  // namespace meshloom::trips
