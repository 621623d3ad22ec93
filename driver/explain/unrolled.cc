#include "driver/explain/unrolled.h"

#include <algorithm>

#include "runtime/host/steps.h"

namespace meshloom {
namespace {

class Unroller {
 public:
  Unroller(const HostProgram& program, const Timeline& timeline)
      : program_(program), timeline_(timeline) {}

  void Unroll(const Block& block, double delay) {
    for (const Step& step : block) {
      const PredictedStep& predicted = timeline_.steps[step.id];
      if (predicted.runs == 0) return;
      const StepTiming timing = {step.id, predicted.start_seconds + delay,
                                 predicted.end_seconds + delay};
      if (step.stream == Stream::kCompute) now_ = std::max(now_, timing.start_seconds);
      if (const int64_t change = Change(step); change != 0) {
        Hold(held_ += change);
      } else if (!BlocksOf(step).empty()) {
        const int64_t outer_floor = floor_;
        floor_ = std::max(floor_, held_ + PeakOffThePath(step));
        Hold(held_);
        UnrollInside(step, timing, delay);
        floor_ = outer_floor;
        now_ = std::max(now_, timing.end_seconds);
        Hold(held_);
      } else if (timing.end_seconds > timing.start_seconds &&
                 !std::holds_alternative<Wait>(step.action)) {
        run_.timings.push_back(timing);
      }
    }
  }

  UnrolledRun Take() { return std::move(run_); }

 private:
  static constexpr size_t kMostUnrolled = 100'000;

  void Hold(int64_t bytes) {
    if (!run_.memory.empty() && run_.memory.back().seconds == now_) run_.memory.pop_back();
    run_.memory.push_back({now_, std::max(bytes, floor_)});
  }

  // The most that the step's branches allocate, of those that the timeline does not take.
  int64_t PeakOffThePath(const Step& step) const {
    int64_t most = 0;
    for (const Block* block : BlocksOf(step)) {
      if (block->empty() || timeline_.steps[block->front().id].runs > 0) continue;
      int64_t level = 0;
      ForEachStep(*block,
                  [&](const Step& inner) { most = std::max(most, level += Change(inner)); });
    }
    return most;
  }

  int64_t Change(const Step& step) const {
    const auto* allocate = std::get_if<Allocate>(&step.action);
    const auto* free = std::get_if<Free>(&step.action);
    if (allocate != nullptr) return DeviceBytes(program_.buffers[allocate->buffer]);
    return free != nullptr ? -DeviceBytes(program_.buffers[free->buffer]) : 0;
  }

  void UnrollInside(const Step& step, StepTiming whole, double delay) {
    const int64_t trips = TripsOf(step);
    const double period = (whole.end_seconds - whole.start_seconds) / trips;
    const size_t first_level = run_.memory.size();
    for (int64_t trip = 0; trip < trips; ++trip) {
      const size_t before = run_.timings.size();
      if (trip > 0 && before > kMostUnrolled) {
        int64_t most = held_;
        for (size_t i = first_level; i < run_.memory.size(); ++i) {
          most = std::max(most, run_.memory[i].temporary_bytes);
        }
        Hold(most);
        now_ = whole.end_seconds;
        Hold(held_);
        return run_.timings.push_back(
            {step.id, whole.start_seconds + trip * period, whole.end_seconds});
      }
      for (const Block* block : BlocksOf(step)) Unroll(*block, delay + trip * period);
      if (run_.timings.size() == before) return;
    }
  }

  const HostProgram& program_;
  const Timeline& timeline_;
  UnrolledRun run_;
  double now_ = 0;
  int64_t held_ = 0;
  int64_t floor_ = 0;  // What another branch of an enclosing conditional would hold.
};

}  // namespace

UnrolledRun Unroll(const HostProgram& program, const Timeline& timeline) {
  Unroller unroller(program, timeline);
  unroller.Unroll(program.steps, 0);
  return unroller.Take();
}

}  // namespace meshloom
