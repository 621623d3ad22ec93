#include "codegen/schedule/schedule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/schedule/assign_streams.h"
#include "codegen/schedule/dependences.h"
#include "codegen/schedule/group_directions.h"
#include "codegen/schedule/hide_latency.h"
#include "codegen/schedule/merge_steps.h"
#include "codegen/schedule/plan_arena.h"
#include "codegen/schedule/step_cost.h"
#include "runtime/host/statistics.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

// The budgets that are tried: how much more than the least memory for temporaries.
constexpr std::array kExtraMemory = {0.0, 0.06, 0.12, 0.25, 0.5, 1.0, 2.0};
// One percent more memory in all must save this many percent of the time.
constexpr double kPriceOfMemory = 0.5;
// An order that predicts less of a gain is not worth its colder caches.
constexpr double kLeastGain = 3e-3;

// Takes the steps of one kind out of a block.
template <typename Action>
Block Extract(Block& block) {
  Block taken, left;
  for (Step& step : block) {
    (std::holds_alternative<Action>(step.action) ? taken : left).push_back(std::move(step));
  }
  block = std::move(left);
  return taken;
}

// Orders a block and those inside it.
class BlockScheduler {
 public:
  BlockScheduler(Block& block, HostProgram& program, const Target& target,
                 std::vector<BufferId> results = {}) {
    std::vector<BufferId> temporaries = std::move(results);
    for (const Step& step : Extract<Allocate>(block)) {
      temporaries.push_back(std::get<Allocate>(step.action).buffer);
    }
    MergeSteps(block, program, target);
    GroupDirections(block, program);
    graph_ = BuildStepGraph(block, temporaries, program, target);
    const std::vector<int64_t> live = LiveBytes(graph_);
    for (int i = 0; i < block.size(); ++i) {
      for (Block* inner : BlocksOf(block[i])) {
        blocks_.emplace_back(*inner, program, target);
        places_.push_back(
            {i, TripsOf(block[i]), std::holds_alternative<Branch>(block[i].action), live[i]});
        for (const Stream link : kLinkStreams) {
          uses_[link] |= graph_.nodes[i].holds[link] |= blocks_.back().uses_[link];
        }
      }
      uses_[graph_.nodes[i].stream] = true;
    }
  }

  bool has_transfers() const { return uses_[Stream::kCommunication] || uses_[Stream::kCopy]; }

  // Writing a result early costs only the memory that temporaries would have borrowed from it.
  void WeighResults(DimSpan lent_bytes) {
    for (StepGraph::Temporary& each : graph_.temporaries) {
      if (each.is_result) each.bytes = lent_bytes[each.buffer];
    }
  }

  // Without a budget, every block keeps its order.
  const Ordering& Order(std::optional<int64_t> budget) {
    for (const Place& place : places_) {
      graph_.nodes[place.step].cost = {};
      graph_.nodes[place.step].inner_bytes = 0;
    }
    for (size_t i = 0; i < blocks_.size(); ++i) {
      const Place& place = places_[i];
      const Ordering& inner =
          blocks_[i].Order(budget ? std::optional(*budget - place.outer_bytes) : std::nullopt);
      StepGraph::Node& node = graph_.nodes[place.step];
      node.cost.seconds = place.is_branch ? std::max(node.cost.seconds, inner.seconds)
                                          : node.cost.seconds + place.trips * inner.seconds;
      node.inner_bytes = std::max(node.inner_bytes, inner.peak_bytes);
    }
    if (!budget || !has_transfers()) return ordering_ = HideLatency(graph_, 0, Tactic::kKeepOrder);
    ordering_ = HideLatency(graph_, *budget, Tactic::kSaveWork);
    Ordering other = HideLatency(graph_, *budget, Tactic::kFillLink);
    if (other.seconds < ordering_.seconds) ordering_ = std::move(other);
    return ordering_;
  }

  // Carries out the last Order on the block, or on a copy of it.
  void Apply(Block& block, bool nested, HostProgram& program) const {
    auto next = blocks_.begin();
    for (Step& step : block) {
      for (Block* inner : BlocksOf(step)) next++->Apply(*inner, /*nested=*/true, program);
    }
    AssignStreams(block, graph_, ordering_, nested, program);
  }

 private:
  struct Place {
    int step;
    int64_t trips;
    bool is_branch;
    int64_t outer_bytes;
  };

  StepGraph graph_;
  std::vector<BlockScheduler> blocks_;
  std::vector<Place> places_;  // Of each of those.
  PerStream<bool> uses_;
  Ordering ordering_;
};

std::vector<BufferId> ResultBuffers(const HostProgram& program) {
  std::vector<BufferId> results;
  for (BufferId buffer = 0; buffer < program.buffers.size(); ++buffer) {
    if (program.buffers[buffer].kind == Buffer::Kind::kResult) results.push_back(buffer);
  }
  return results;
}

// Tries budgets on a program whose steps are not yet ordered, and leaves the best outcome in it.
class BudgetSearch {
 public:
  BudgetSearch(HostProgram& program, const PassContext& context)
      : program_(program),
        fixed_(CountStatistics(program)),
        limit_(context.options.memory_limit.value_or(context.target.memory_bytes)),
        scheduler_(program.steps, program, context.target, ResultBuffers(program)),
        steps_(std::move(program.steps)),
        buffers_(program.buffers) {}

  void Run() {
    Try(std::nullopt);
    if (scheduler_.has_transfers()) {
      const int64_t least = scheduler_.Order(std::nullopt).peak_bytes;
      const auto budget = [&](double extra) -> int64_t { return least * (1 + extra); };
      const double goal = scheduler_.Order(budget(kExtraMemory.back())).seconds;
      for (const double extra : kExtraMemory) {
        if (Try(budget(extra)).seconds <= goal * (1 + kLeastGain)) break;
      }
    }
    program_.steps = std::move(best_.steps);
    program_.buffers = std::move(best_.buffers);
    program_.arena_bytes = best_.arena_bytes;
    program_.event_count = best_.event_count;
    program_.host_arena_bytes = best_.host_arena_bytes;
  }

 private:
  // Only the planned arena shows what an order takes, since gaps open between its buffers.
  const Ordering& Try(std::optional<int64_t> budget) {
    const Ordering& ordering = scheduler_.Order(budget);
    if (budget && ordering.seconds > fastest_ * (1 - kLeastGain)) return ordering;
    fastest_ = ordering.seconds;
    program_.steps = steps_;
    program_.buffers = buffers_;
    program_.event_count = 0;
    scheduler_.Apply(program_.steps, /*nested=*/false, program_);
    const Dims lent = PlanArena(program_);
    if (!budget) scheduler_.WeighResults(lent);
    const int64_t bytes = fixed_.memory_bytes() + program_.arena_bytes;
    const std::pair cost = {std::max<int64_t>(0, bytes - limit_),
                            ordering.seconds * std::pow(bytes, kPriceOfMemory)};
    if (!budget || cost < best_cost_) {
      best_cost_ = cost;
      best_ = {.buffers = std::move(program_.buffers),
               .steps = std::move(program_.steps),
               .arena_bytes = program_.arena_bytes,
               .event_count = program_.event_count,
               .host_arena_bytes = program_.host_arena_bytes};
    }
    return ordering;
  }

  HostProgram& program_;
  const Statistics fixed_;
  const int64_t limit_;
  BlockScheduler scheduler_;
  const Block steps_;
  const std::vector<Buffer> buffers_;
  double fastest_ = 0;
  HostProgram best_;
  std::pair<int64_t, double> best_cost_;  // The bytes over the limit, and then the weighted time.
};

}  // namespace

void Schedule(HostProgram& program, const PassContext& context) {
  const Block uploads = Extract<Upload>(program.steps);
  const Block downloads = Extract<Download>(program.steps);
  BudgetSearch(program, context).Run();
  program.steps.insert(program.steps.begin(), uploads.begin(), uploads.end());
  program.steps.insert(program.steps.end(), downloads.begin(), downloads.end());
}

}  // namespace meshloom
