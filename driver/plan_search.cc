#include "driver/plan_search.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>

#include "codegen/codegen.h"
#include "codegen/timeline.h"
#include "driver/units.h"
#include "runtime/host/statistics.h"
#include "target/cost_model.h"

namespace meshloom {
namespace {

// Instructions. On a larger module, plans that the estimates expect to lose are not tried.
constexpr int64_t kMaxThoroughSize = 4000;

// By the origin of a collective: the share of its time during which nothing computes.
using ExposedShares = absl::flat_hash_map<const Origin*, double>;

struct OverlapPlan {
  CollectiveMatmul mode;
  const ExposedShares* shares = nullptr;
};

struct Trial {
  OverlapPlan plan;
  PlannedGraph outcome;
  Timeline timeline;
  int64_t excess_bytes = 0;  // Over the memory that it may use.
};

bool IsAboutWindowing(const Remark& remark) { return remark.pass == "window-einsums"; }

int64_t SizeOf(const Module& module) {
  int64_t size = 0;
  for (const Computation* each : module.ArrayComputations()) size += each->PostOrder().size();
  return size;
}

// The dots that have become loops.
std::vector<const Origin*> WindowedDots(const Graph& graph) {
  std::vector<const Origin*> dots;
  for (const Remark& remark : graph.remarks) {
    if (IsAboutWindowing(remark) && remark.kind == Remark::Kind::kApplied) {
      dots.push_back(remark.origin.get());
    }
  }
  return dots;
}

ExposedShares SharesOf(const Trial& trial) {
  absl::flat_hash_map<const Origin*, PredictedStep> totals;
  ForEachStep(trial.outcome.host->steps, [&](const Step& step) {
    const PredictedStep& predicted = trial.timeline.steps[step.id];
    if (predicted.link_seconds == 0) return;
    totals[step.origin.get()].link_seconds += predicted.link_seconds;
    totals[step.origin.get()].exposed_seconds += predicted.exposed_seconds;
  });
  ExposedShares shares;
  for (const auto& [origin, total] : totals) {
    shares[origin] = total.exposed_seconds / total.link_seconds;
  }
  return shares;
}

// Gives the collectives these shares and no others.
void SetExposedShares(Module& module, const ExposedShares& shares) {
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      std::erase_if(op->frontend_attributes,
                    [](const auto& entry) { return entry.first == kExposedShareAttribute; });
      if (const auto found = shares.find(op->origin.get()); found != shares.end()) {
        op->frontend_attributes.emplace_back(kExposedShareAttribute,
                                             absl::StrFormat("%.3f", found->second));
      }
    }
  }
}

class PlanSearch {
 public:
  PlanSearch(const CompileJob& job, Graph partitioned)
      : job_(job), partitioned_(std::move(partitioned)) {}

  absl::StatusOr<PlannedGraph> Run(const PassHooks& hooks) {
    const OverlapPlan asked = {job_.options.collective_matmul};
    const bool automatic = asked.mode == CollectiveMatmul::kAuto;
    const bool may_give_up = asked.mode == CollectiveMatmul::kAlways && job_.options.memory_limit;
    if (partitioned_.module->device_count() == 1 || !(automatic || may_give_up)) {
      return Build(asked, hooks);
    }
    const bool observed = hooks.after_each || hooks.before_verifying;
    const bool thorough = !automatic || SizeOf(*partitioned_.module) <= kMaxThoroughSize;
    if (thorough) {
      MESHLOOM_ASSIGN(Graph first, Window(asked, Copy()));
      if (WindowedDots(first).empty()) {
        return observed ? Build(asked, hooks) : Finish(std::move(first));
      }
      MESHLOOM_TRY(Try(asked, std::move(first)));
    }
    if (automatic || trials_[0].excess_bytes > 0) MESHLOOM_TRY(Try({CollectiveMatmul::kNever}));
    if (automatic) {
      shares_ = SharesOf(trials_.back());
      MESHLOOM_TRY(Try({CollectiveMatmul::kAuto, &shares_}));
      if (thorough) MESHLOOM_TRY(Try({CollectiveMatmul::kAlways}));
    }

    Trial& best = *std::ranges::min_element(trials_, {}, [](const Trial& trial) {
      return std::pair(trial.excess_bytes, trial.timeline.seconds);
    });
    if (observed) MESHLOOM_TRY(Build(best.plan, hooks).status());
    if (best.plan.mode == CollectiveMatmul::kNever) {
      ExplainNoLoops(best, thorough ? trials_.front() : trials_.back());
    }
    return std::move(best.outcome);
  }

 private:
  Graph Copy() const { return {partitioned_.module->Clone(), partitioned_.remarks}; }

  absl::StatusOr<Graph> Window(OverlapPlan plan, Graph graph, const PassHooks& hooks = {}) const {
    CompileOptions options = job_.options;
    options.collective_matmul = plan.mode;
    PassContext context = {job_.target, options, graph.remarks};
    if (plan.shares != nullptr) SetExposedShares(*graph.module, *plan.shares);
    MESHLOOM_TRY(RunPasses(OverlapStage(), *graph.module, context, hooks));
    if (plan.shares != nullptr) SetExposedShares(*graph.module, {});
    return graph;
  }

  absl::StatusOr<PlannedGraph> Finish(Graph graph, const PassHooks& hooks = {}) const {
    PassContext context = {job_.target, job_.options, graph.remarks};
    MESHLOOM_TRY(RunPasses(PipelineAfterOverlap(), *graph.module, context, hooks));
    return PlannedGraph{std::move(graph)};
  }

  // Uses up the partitioned graph.
  absl::StatusOr<PlannedGraph> Build(OverlapPlan plan, const PassHooks& hooks) {
    MESHLOOM_ASSIGN(Graph windowed, Window(plan, std::move(partitioned_), hooks));
    return Finish(std::move(windowed), hooks);
  }

  absl::Status Try(OverlapPlan plan) {
    MESHLOOM_ASSIGN(Graph windowed, Window(plan, Copy()));
    return Try(plan, std::move(windowed));
  }

  absl::Status Try(OverlapPlan plan, Graph windowed) {
    const std::vector<const Origin*> dots = WindowedDots(windowed);
    for (Trial& earlier : trials_) {
      if (WindowedDots(earlier.outcome.graph) != dots) continue;
      // The same program, but with better reasons for having no loops.
      if (earlier.plan.mode == CollectiveMatmul::kNever && plan.shares != nullptr) {
        earlier.plan = plan;
        TakeWindowingRemarks(earlier.outcome.graph.remarks, windowed.remarks);
      }
      return absl::OkStatus();
    }
    Trial& trial = trials_.emplace_back(Trial{plan});
    MESHLOOM_ASSIGN(trial.outcome, Finish(std::move(windowed)));
    PassContext context = {job_.target, job_.options, trial.outcome.graph.remarks};
    MESHLOOM_ASSIGN(trial.outcome.host, GenerateProgram(*trial.outcome.graph.module, context));
    trial.timeline = PredictTimeline(*trial.outcome.host, job_.target);
    const int64_t limit = job_.options.memory_limit.value_or(job_.target.memory_bytes);
    trial.excess_bytes =
        std::max<int64_t>(0, CountStatistics(*trial.outcome.host).memory_bytes() - limit);
    return absl::OkStatus();
  }

  static void TakeWindowingRemarks(Remarks& remarks, const Remarks& from) {
    std::erase_if(remarks, IsAboutWindowing);
    std::ranges::copy_if(from, std::back_inserter(remarks), IsAboutWindowing);
  }

  // Says, of each loop that another plan had, why the whole program does without.
  static void ExplainNoLoops(Trial& plain, const Trial& windowed) {
    const std::string reason =
        windowed.excess_bytes > plain.excess_bytes
            ? absl::StrCat("not overlapped: with its loops the program needs ",
                           BytesText(windowed.excess_bytes), " more memory than it may use")
            : absl::StrCat("not overlapped: the whole program is predicted to take ",
                           SecondsText(windowed.timeline.seconds), " with its loops and ",
                           SecondsText(plain.timeline.seconds), " without");
    const bool overrides_user = windowed.plan.mode == CollectiveMatmul::kAlways;
    const std::vector<const Origin*> forced = WindowedDots(plain.outcome.graph);
    Remarks reasons = windowed.outcome.graph.remarks;
    for (Remark& remark : reasons) {
      if (remark.kind != Remark::Kind::kApplied) continue;
      if (std::ranges::count(forced, remark.origin.get()) != 0) continue;
      remark.kind = overrides_user ? Remark::Kind::kWarning : Remark::Kind::kDeclined;
      remark.message = reason;
      remark.gain_seconds.reset();
    }
    TakeWindowingRemarks(plain.outcome.graph.remarks, reasons);
  }

  const CompileJob& job_;
  Graph partitioned_;
  ExposedShares shares_;
  std::vector<Trial> trials_;
};

}  // namespace

absl::StatusOr<PlannedGraph> BuildPlannedGraph(const CompileJob& job, const PassHooks& hooks) {
  MESHLOOM_ASSIGN(Graph partitioned, BuildGraph(job, PipelineBeforeOverlap(), hooks));
  return PlanSearch(job, std::move(partitioned)).Run(hooks);
}

}  // namespace meshloom
