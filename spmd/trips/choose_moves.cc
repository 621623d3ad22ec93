// A trip waits at its start for transfers that too little work can precede, and at its end for
// those that too little can follow. The second is the first with time running backwards.

#include "spmd/trips/choose_moves.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "ir/ops/op_table.h"
#include "target/op_seconds.h"

namespace meshloom::trips {
namespace {

// Carrying another array must save this share of a trip.
constexpr double kLeastStep = 0.005;
// And for each percent more memory this many percent: the scheduler's price, for two places.
constexpr double kPriceOfMemory = 1;
// A loop may carry this share of a device's memory.
constexpr double kMemoryShare = 1.0 / 16;

// The body as seen from its start, or from its end.
struct Side {
  Phase phase;                 // That its transfers move to.
  Instructions ops;            // The nearest first.
  Instructions movable;        // Transfers.
  std::vector<bool> errands;   // By id: it serves those, and so cannot cover them.
  std::vector<double> beyond;  // By id: the longest chain of work that lies further in.

  const Instructions& Nearer(const Instruction& op) const {
    return phase == Phase::kAhead ? op.operands() : op.users();
  }
};

class Chooser {
 public:
  Chooser(const Body& body, const PassContext& context)
      : body_(body),
        costs_(body.loop.body().id_bound()),
        budget_(kMemoryShare * context.target.memory_bytes),
        footprint_(body.loop.op->shape.byte_size()),
        moves_{Phases(body)} {
    for (const Instruction* argument : body.loop.body().parent().entry()->parameters()) {
      footprint_ += argument->shape.byte_size();
    }
    for (const Instruction* op : body.ops) {
      costs_[op->id()] = EstimateOp(*op, body.host, context);
      total_.Add(costs_[op->id()]);
    }
    moves_.trip_seconds = std::max(total_.work, std::ranges::max(total_.lanes));
  }

  Moves Run() && {
    const std::array sides = {SideOf(Phase::kAhead), SideOf(Phase::kBehind)};
    for (int lane = 0; lane < OpSeconds::kLanes; ++lane) {
      const std::array queues = {QueueOf(sides[0], lane), QueueOf(sides[1], lane)};
      const double exposed = queues[0].exposed[0] + queues[1].exposed[0];
      moves_.exposed_seconds += exposed;
      // A transfer that moves still needs the lane to be idle beside some work.
      double idle = std::min(exposed, total_.work + exposed - total_.lanes[lane]);
      for (const int i : {0, 1}) Shorten(queues[i], sides[i].phase, idle);
    }
    moves_.stride =
        std::ranges::all_of(sides, std::bind_front(&Chooser::FitsInPlace, this)) ? 1 : 2;
    return std::move(moves_);
  }

 private:
  // The movable transfers of one lane and side, the most pressing first.
  struct Queue {
    Instructions transfers;
    std::vector<double> exposed;  // By how many of them have moved.
  };

  Side SideOf(Phase phase) const {
    Side side = {.phase = phase,
                 .ops = body_.ops,
                 .errands = std::vector<bool>(costs_.size()),
                 .beyond = std::vector<double>(costs_.size())};
    if (phase == Phase::kBehind) std::ranges::reverse(side.ops);
    Phases all(body_);
    for (Instruction* op : side.ops) {
      if (IsTransfer(*op) && Move(all, *op, phase)) side.movable.push_back(op);
    }
    for (auto op = side.ops.rbegin(); op != side.ops.rend(); ++op) {
      const int id = (*op)->id();
      side.errands[id] = all.Of(**op) == phase;
      for (const Instruction* nearer : side.Nearer(**op)) {
        double& chain = side.beyond[nearer->id()];
        chain = std::max(chain, side.beyond[id] + costs_[id].work);
      }
    }
    std::ranges::stable_sort(side.movable, std::greater(),
                             [&](const Instruction* op) { return side.beyond[op->id()]; });
    return side;
  }

  bool Move(Phases& phases, Instruction& transfer, Phase phase) const {
    if (phase == Phase::kAhead) {
      if (body_.IsForeseeable(transfer)) phases.MoveAhead(transfer);
    } else if (const std::optional<Instructions> sequel = body_.Sequel(transfer)) {
      phases.MoveBehind(*sequel);
    }
    return phases.Of(transfer) == phase;
  }

  Queue QueueOf(const Side& side, int lane) const {
    Queue queue = {side.movable};
    std::erase_if(queue.transfers,
                  [&](const Instruction* op) { return costs_[op->id()].lanes[lane] == 0; });
    const int64_t count = queue.transfers.size();
    // By id, how many of the transfers an op has to wait for; and by that number, the work.
    Dims awaited(costs_.size());
    for (int64_t i = 0; i < count; ++i) awaited[queue.transfers[i]->id()] = i + 1;
    std::vector<double> cover(count + 1);
    for (const Instruction* op : side.ops) {
      int64_t& own = awaited[op->id()];
      for (const Instruction* nearer : side.Nearer(*op)) own = std::max(own, awaited[nearer->id()]);
      // A loop that uses the lane starts only when the lane is idle.
      const OpSeconds& cost = costs_[op->id()];
      if (!side.errands[op->id()] && cost.lanes[lane] == 0) cover[own] += cost.work;
    }
    std::partial_sum(cover.begin(), cover.end(), cover.begin());

    queue.exposed.resize(count + 1);
    double wait = -std::numeric_limits<double>::infinity();
    for (int64_t i = count - 1; i >= 0; --i) {
      wait = costs_[queue.transfers[i]->id()].lanes[lane] + std::max(wait, -cover[i]);
      queue.exposed[i] = std::max(wait, 0.0);
    }
    return queue;
  }

  // Moves transfers from the front of the queue for as long as that pays, and uses up `idle`.
  void Shorten(const Queue& queue, Phase phase, double& idle) {
    Phases phases = moves_.phases;
    OpSeconds moved;
    double exposed = queue.exposed[0];
    for (size_t i = 0; i < queue.transfers.size(); ++i) {
      Move(phases, *queue.transfers[i], phase);
      moved.Add(costs_[queue.transfers[i]->id()]);
      const double hidden = std::min(idle, exposed - queue.exposed[i + 1]);
      const double gain = hidden * (1 - moved.interference / moved.LaneSeconds());
      if (gain < kLeastStep * moves_.trip_seconds) continue;
      const std::optional<int64_t> bytes = CarriedBytes(phases);
      if (!bytes) continue;
      const double growth = (*bytes - moves_.carried_bytes) / footprint_;
      if (gain < kPriceOfMemory * growth * moves_.trip_seconds) continue;
      if (*bytes > budget_) {
        moves_.short_of_memory = true;
        continue;
      }
      moves_.phases = phases;
      moves_.carried_bytes = *bytes;
      moves_.gain_seconds += gain;
      idle -= hidden;
      exposed = queue.exposed[i + 1];
    }
  }

  // Nothing unless all are arrays in the device's memory.
  std::optional<int64_t> CarriedBytes(const Phases& phases) const {
    int64_t bytes = 0;
    for (const Phase phase : {Phase::kOnTime, Phase::kBehind}) {
      for (const Instruction* value : phases.CarriedInto(phase)) {
        if (!value->shape.is_array() || body_.spaces.OnHost(*value)) return std::nullopt;
        if (phase == Phase::kBehind && phases.StateHolding(*value)) continue;
        bytes += value->shape.byte_size();
      }
    }
    return bytes;
  }

  // In one place, a carried array is refilled only after its last reader, or rewritten only once it
  // has left. Whether the work that is certain to lie beyond those ops covers the moved transfers.
  bool FitsInPlace(const Side& side) const {
    OpSeconds moved;
    for (const Instruction* op : side.ops) {
      if (moves_.phases.Of(*op) == side.phase) moved.Add(costs_[op->id()]);
    }
    const auto leaves_room = [&](const Instruction* op) {
      return side.beyond[op->id()] >= moved.work + moved.LaneSeconds();
    };
    if (side.phase == Phase::kBehind) {
      return std::ranges::all_of(moves_.phases.CarriedInto(Phase::kBehind), leaves_room);
    }
    for (Instructions pending = moves_.phases.CarriedInto(Phase::kOnTime); !pending.empty();) {
      const Instruction& value = *pending.back();
      pending.pop_back();
      for (Instruction* reader : value.users()) {
        if (body_.IsFree(*reader)) {
          pending.push_back(reader);
        } else if (moves_.phases.Of(*reader) != Phase::kAhead && !leaves_room(reader)) {
          return false;
        }
      }
    }
    return true;
  }

  const Body& body_;
  std::vector<OpSeconds> costs_;  // By id.
  OpSeconds total_;
  const double budget_;
  double footprint_;  // Bytes that the program is certain to hold during the loop.
  Moves moves_;
};

}  // namespace

Moves ChooseMoves(const Body& body, const PassContext& context) {
  return Chooser(body, context).Run();
}

}  // namespace meshloom::trips
