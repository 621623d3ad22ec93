#include "driver/plan_search.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "codegen/timeline.h"
#include "driver/host_program.h"
#include "driver/units.h"
#include "runtime/host/statistics.h"

namespace meshloom {
namespace {

// A plan, and the graph as far as the plan decides it.
struct Candidate {
  Plan plan;
  Graph graph;

  const std::vector<OriginPtr>& windowed_dots() const { return graph.module->windowed_dots; }
};

struct Evaluation : Candidate {
  HostProgram host;
  Timeline timeline;
  int64_t bytes = 0;  // On each device.
};

absl::Status RunOn(Candidate& candidate, const Passes& passes, const CompileJob& job,
                   const PassHooks& hooks = {}) {
  PassContext context = {job.target, job.options, candidate.graph.remarks, candidate.plan};
  return RunPasses(passes, *candidate.graph.module, context, hooks);
}

// What a plan costs, in seconds and bytes.
absl::StatusOr<Evaluation> EvaluatePlan(Candidate candidate, const CompileJob& job) {
  MESHLOOM_TRY(RunOn(candidate, PipelineAfterOverlap(), job));
  Evaluation result = {std::move(candidate)};
  PassContext context = {job.target, job.options, result.graph.remarks, result.plan};
  MESHLOOM_ASSIGN(result.host, BuildHostProgram(*result.graph.module, context));
  result.timeline = PredictTimeline(result.host, job.target);
  result.bytes = CountStatistics(result.host).memory_bytes();
  return result;
}

// Rings where they pay, given what `plain` leaves exposed.
Plan InformedBy(const Evaluation& plain) {
  absl::flat_hash_map<OriginPtr, PredictedStep> totals;
  ForEachStep(plain.host.steps, [&](const Step& step) {
    const PredictedStep& predicted = plain.timeline.steps[step.id];
    if (predicted.link_seconds == 0) return;
    totals[step.origin].link_seconds += predicted.link_seconds;
    totals[step.origin].exposed_seconds += predicted.exposed_seconds;
  });
  Plan plan;
  for (const auto& [origin, total] : totals) {
    plan.exposed_shares[origin] = total.exposed_seconds / total.link_seconds;
  }
  return plan;
}

int64_t InstructionCount(const Module& module) {
  int64_t count = 0;
  for (const Computation* each : module.ArrayComputations()) count += each->PostOrder().size();
  return count;
}

void TakeOverlapRemarks(Remarks& remarks, const Remarks& from) {
  std::erase_if(remarks, [](const Remark& remark) { return remark.on_overlap; });
  std::ranges::copy_if(from, std::back_inserter(remarks), &Remark::on_overlap);
}

class PlanSearch {
 public:
  PlanSearch(const CompileJob& job, Graph partitioned)
      : job_(job), partitioned_(std::move(partitioned)) {}

  absl::StatusOr<PlannedGraph> Run(const PassHooks& hooks) {
    const Plan asked = {job_.options.collective_matmul};
    const bool automatic = asked.collective_matmul == CollectiveMatmul::kAuto;
    const bool may_give_up =
        asked.collective_matmul == CollectiveMatmul::kAlways && job_.options.memory_limit;
    if (partitioned_.module->device_count() == 1 || !(automatic || may_give_up)) {
      return Build(asked, hooks);
    }

    const bool observed = hooks.after_each || hooks.before_verifying;
    MESHLOOM_ASSIGN(Candidate first, Apply(asked));
    if (first.windowed_dots().empty()) {
      if (observed) return Build(asked, hooks);
      MESHLOOM_TRY(RunOn(first, PipelineAfterOverlap(), job_));
      return PlannedGraph{std::move(first.graph)};
    }
    MESHLOOM_TRY(automatic ? Explore(std::move(first)) : TryOrGiveUp(std::move(first)));

    Evaluation& best = Best();
    if (observed) MESHLOOM_TRY(Build(best.plan, hooks).status());
    if (best.plan.collective_matmul == CollectiveMatmul::kNever) ExplainNoRings(best);
    return PlannedGraph{std::move(best.graph), std::move(best.host)};
  }

 private:
  // `alone` has the rings that pay by themselves.
  absl::Status Explore(Candidate alone) {
    MESHLOOM_TRY(Try(Apply({CollectiveMatmul::kNever})));
    MESHLOOM_ASSIGN(Candidate informed, Apply(InformedBy(tried_[0])));
    if (informed.windowed_dots() != alone.windowed_dots()) {
      MESHLOOM_TRY(Try(std::move(informed)));
      if (!IsWorthAnotherPlan()) return absl::OkStatus();
    }
    MESHLOOM_TRY(Try(std::move(alone)));
    return IsWorthAnotherPlan() ? Try(Apply({CollectiveMatmul::kAlways})) : absl::OkStatus();
  }

  absl::Status TryOrGiveUp(Candidate asked) {
    MESHLOOM_TRY(Try(std::move(asked)));
    return Excess(tried_[0]) > 0 ? Try(Apply({CollectiveMatmul::kNever})) : absl::OkStatus();
  }

  // The longer that a module takes to lower, the more of its step must be left to gain. No plan
  // computes for less time than the one without rings.
  bool IsWorthAnotherPlan() {
    if (Excess(Best()) > 0) return true;
    constexpr double kSizeThatNothingRepays = 25'000;
    const double size = InstructionCount(*partitioned_.module) / kSizeThatNothingRepays;
    const Timeline& plain = tried_[0].timeline;
    const double seconds = Best().timeline.seconds;
    return seconds - plain.matmul_seconds - plain.kernel_seconds > size * size * seconds;
  }

  int64_t Excess(const Evaluation& evaluation) const {
    const int64_t limit = job_.options.memory_limit.value_or(job_.target.memory_bytes);
    return std::max<int64_t>(0, evaluation.bytes - limit);
  }

  Evaluation& Best() {
    return *std::ranges::min_element(tried_, {}, [&](const Evaluation& each) {
      return std::pair(Excess(each), each.timeline.seconds);
    });
  }

  absl::StatusOr<Candidate> Apply(Plan plan) const {
    Candidate candidate = {std::move(plan), {partitioned_.module->Clone(), partitioned_.remarks}};
    MESHLOOM_TRY(RunOn(candidate, OverlapStage(), job_));
    return candidate;
  }

  // Uses up the partitioned graph.
  absl::StatusOr<PlannedGraph> Build(const Plan& plan, const PassHooks& hooks) {
    Candidate candidate = {plan, std::move(partitioned_)};
    MESHLOOM_TRY(RunOn(candidate, OverlapStage(), job_, hooks));
    MESHLOOM_TRY(RunOn(candidate, PipelineAfterOverlap(), job_, hooks));
    return PlannedGraph{std::move(candidate.graph)};
  }

  absl::Status Try(absl::StatusOr<Candidate> candidate) {
    MESHLOOM_TRY(candidate.status());
    const auto same =
        std::ranges::find(tried_, candidate->windowed_dots(), &Candidate::windowed_dots);
    if (same == tried_.end()) {
      MESHLOOM_ASSIGN(Evaluation evaluation, EvaluatePlan(*std::move(candidate), job_));
      tried_.push_back(std::move(evaluation));
    } else if (same->plan.collective_matmul == CollectiveMatmul::kNever &&
               !candidate->plan.exposed_shares.empty()) {
      // The same program, but with better reasons for having no rings.
      same->plan = candidate->plan;
      TakeOverlapRemarks(same->graph.remarks, candidate->graph.remarks);
    }
    return absl::OkStatus();
  }

  // Says, of each ring that another plan had, why the whole program does without.
  void ExplainNoRings(Evaluation& plain) const {
    const auto other = std::ranges::max_element(tried_, {}, [&](const Evaluation& each) {
      const bool as_asked = each.plan.collective_matmul == job_.options.collective_matmul &&
                            each.plan.exposed_shares.empty();
      return std::pair(&each != &plain, as_asked);
    });
    if (&*other == &plain) return;
    const std::string reason =
        Excess(*other) > Excess(plain)
            ? absl::StrCat("not overlapped: with its loops the program needs ",
                           BytesText(Excess(*other)), " more memory than it may use")
            : absl::StrCat("not overlapped: the whole program is predicted to take ",
                           SecondsText(other->timeline.seconds), " with its loops and ",
                           SecondsText(plain.timeline.seconds), " without");
    const bool overrides_user = job_.options.collective_matmul == CollectiveMatmul::kAlways;
    Remarks reasons = other->graph.remarks;
    for (Remark& remark : reasons) {
      if (remark.kind != Remark::Kind::kApplied) continue;
      if (std::ranges::count(plain.windowed_dots(), remark.origin) != 0) continue;
      remark.kind = overrides_user ? Remark::Kind::kWarning : Remark::Kind::kDeclined;
      remark.message = reason;
      remark.gain_seconds.reset();
    }
    TakeOverlapRemarks(plain.graph.remarks, reasons);
  }

  const CompileJob& job_;
  Graph partitioned_;
  std::vector<Evaluation> tried_;
};

}  // namespace

absl::StatusOr<PlannedGraph> BuildPlannedGraph(const CompileJob& job, const PassHooks& hooks) {
  MESHLOOM_ASSIGN(Graph partitioned, BuildGraph(job, PipelineBeforeOverlap(), hooks));
  return PlanSearch(job, std::move(partitioned)).Run(hooks);
}

}  // namespace meshloom
