#include "codegen/timeline.h"

#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "codegen/schedule/step_cost.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

bool HasTransfersInside(const Step& step, Stream link) {
  bool found = false;
  for (const Block* block : BlocksOf(step)) {
    ForEachStep(*block, [&](const Step& each) { found |= UsualStream(each) == link; });
  }
  return found;
}

struct Playback {
  const HostProgram& program;
  const Target& target;
  bool serial = false;
  Timeline timeline = {.steps = std::vector<PredictedStep>(program.step_count)};
  absl::flat_hash_set<const Block*> cheaper_branches;
};

// Plays one run of a block, from `start` on.
class Player {
 public:
  Player(const Block& block, double start, Playback& playback)
      : playback_(playback), timeline_(playback.timeline), now_(start) {
    for (const Step& step : block) {
      if (playback.serial && std::holds_alternative<Wait>(step.action)) continue;
      (playback.serial ? compute_ : LaneOf(step.stream)).queue.push_back(&step);
      if (const auto* record = std::get_if<Record>(&step.action)) unrecorded_.insert(record->event);
    }
  }

  // The host waits for all streams anyway, so a wait after the last work costs nothing more.
  Player& EndingTheRun() {
    const auto is_over = [](const Step* step) {
      return std::holds_alternative<Wait>(step->action) ||
             std::holds_alternative<Free>(step->action) ||
             std::holds_alternative<Download>(step->action);
    };
    while (!compute_.queue.empty() && is_over(compute_.queue.back())) compute_.queue.pop_back();
    return *this;
  }

  // Returns when the block ends.
  double Play() {
    while (true) {
      while (Start(LaneOf(Stream::kCommunication)) || Start(LaneOf(Stream::kCopy)) ||
             Start(compute_)) {
      }
      if (std::ranges::none_of(lanes_, &Lane::running)) return now_;
      Advance();
    }
  }

 private:
  struct Lane {
    bool Works() const {
      return running != nullptr && !std::holds_alternative<Wait>(running->action);
    }

    std::deque<const Step*> queue;
    const Step* running = nullptr;
    TransferCost cost;
    double seconds_left = 0;
  };

  Lane& LaneOf(Stream stream) { return lanes_[static_cast<int>(stream)]; }

  // Begins an idle lane's next step, if it can begin.
  bool Start(Lane& lane) {
    if (lane.running != nullptr || lane.queue.empty()) return false;
    const Step& step = *lane.queue.front();
    const auto* wait = std::get_if<Wait>(&step.action);
    if (wait != nullptr && unrecorded_.contains(wait->event)) return false;
    // The transfers inside a loop queue behind those that are under way.
    for (const Stream link : kLinkStreams) {
      if (LaneOf(link).running != nullptr && HasTransfersInside(step, link)) return false;
    }
    if (const auto* record = std::get_if<Record>(&step.action)) unrecorded_.erase(record->event);

    lane.queue.pop_front();
    lane.cost = StepCost(step, playback_.program, playback_.target);
    lane.cost.seconds += PlayInside(step, now_ + lane.cost.seconds);
    timeline_.steps[step.id].start_seconds = timeline_.steps[step.id].end_seconds = now_;
    lane.seconds_left = lane.cost.seconds;
    if (lane.seconds_left > 0) lane.running = &step;
    return true;
  }

  // Returns how long the step's blocks take.
  double PlayInside(const Step& step, double start) {
    const std::vector<const Block*> blocks = BlocksOf(step);
    if (!std::holds_alternative<Branch>(step.action)) {
      double end = start;
      for (const Block* block : blocks) end = Player(*block, end, playback_).Play();
      return TripsOf(step) * (end - start);
    }
    std::vector<double> ends;
    for (const Block* block : blocks) ends.push_back(Player(*block, start, playback_).Play());
    const auto latest = std::ranges::max_element(ends);
    playback_.cheaper_branches.insert(blocks.begin(), blocks.end());
    playback_.cheaper_branches.erase(blocks[latest - ends.begin()]);
    return *latest - start;
  }

  // Goes on until a step ends.
  void Advance() {
    constexpr double kNever = std::numeric_limits<double>::infinity();
    double pace = 1;
    double elapsed = kNever;
    for (const Stream link : kLinkStreams) {
      const Lane& lane = LaneOf(link);
      if (lane.running == nullptr) continue;
      if (compute_.Works()) pace *= PaceBeside(lane.cost);
      elapsed = std::min(elapsed, lane.seconds_left);
    }
    const double compute_ends =
        compute_.running && pace > 0 ? compute_.seconds_left / pace : kNever;
    elapsed = std::min(elapsed, compute_ends);
    now_ += elapsed;
    // The time goes to the first stream that works.
    bool accounted = compute_.Works() && pace > 0;
    if (accounted) timeline_.steps[compute_.running->id].compute_seconds += elapsed;
    Spend(compute_, elapsed * pace, elapsed == compute_ends);
    for (const Stream link : kLinkStreams) {
      Lane& lane = LaneOf(link);
      if (lane.Works()) {
        PredictedStep& step = timeline_.steps[lane.running->id];
        step.link_seconds += elapsed;
        if (!std::exchange(accounted, true)) step.exposed_seconds += elapsed;
      }
      Spend(lane, elapsed, elapsed == lane.seconds_left);
    }
  }

  void Spend(Lane& lane, double seconds, bool ends) {
    if (lane.running == nullptr) return;
    lane.seconds_left -= seconds;
    timeline_.steps[lane.running->id].end_seconds = now_;
    if (ends) lane.running = nullptr;
  }

  Playback& playback_;
  Timeline& timeline_;
  double now_;
  std::array<Lane, kStreamCount> lanes_;
  Lane& compute_ = LaneOf(Stream::kCompute);
  absl::flat_hash_set<int> unrecorded_;
};

// Turns the figures for one run of each step into those for `runs` of the block, and adds them up.
void AddUp(const Block& block, double runs, Playback& playback) {
  Timeline& timeline = playback.timeline;
  for (const Step& step : block) {
    PredictedStep& predicted = timeline.steps[step.id];
    predicted.runs = runs;
    const bool copies = std::holds_alternative<HostCopy>(step.action);
    (copies ? timeline.host_copy_seconds : timeline.communication_seconds) +=
        predicted.link_seconds *= runs;
    (copies ? timeline.exposed_host_copy_seconds : timeline.exposed_seconds) +=
        predicted.exposed_seconds *= runs;
    // The steps inside a loop or conditional account for its time.
    const bool works = std::holds_alternative<Launch>(step.action) ||
                       std::holds_alternative<Matmul>(step.action) ||
                       std::holds_alternative<CustomCall>(step.action);
    predicted.compute_seconds *= works ? runs : 0;
    const Work work = works ? WorkOf(step, playback.program.kernels) : Work();
    (work.multiplies_matrices ? timeline.matmul_seconds : timeline.kernel_seconds) +=
        predicted.compute_seconds;
    timeline.flops += runs * work.flops;
    timeline.seconds_at_peak +=
        runs * work.flops / PeakFlops(playback.target, work.operand_type, work.allow_tf32);
    for (const Block* inner : BlocksOf(step)) {
      AddUp(*inner, playback.cheaper_branches.contains(inner) ? 0 : runs * TripsOf(step), playback);
    }
  }
}

Timeline PlayProgram(Playback playback) {
  playback.timeline.seconds = Player(playback.program.steps, 0, playback).EndingTheRun().Play();
  AddUp(playback.program.steps, 1, playback);
  return std::move(playback.timeline);
}

}  // namespace

Timeline PredictTimeline(const HostProgram& program, const Target& target) {
  return PlayProgram({program, target});
}

Timeline SerialTimeline(const HostProgram& program, const Target& target) {
  return PlayProgram({program, target, /*serial=*/true});
}

}  // namespace meshloom
