#include "driver/plan/planner.h"

#include <utility>

#include "driver/host_program.h"

namespace meshloom::planning {

absl::Status Planner::Run(Candidate& candidate, const Passes& passes,
                          const PassHooks& hooks) const {
  PassContext context = {job_.target, job_.options, candidate.graph.remarks, candidate.plan};
  return RunPasses(passes, *candidate.graph.module, context, hooks);
}

absl::StatusOr<Candidate> Planner::WithRings(Plan plan, const PassHooks& hooks) const {
  Candidate candidate = partitioned_.Clone();
  candidate.plan = std::move(plan);
  MESHLOOM_TRY(Run(candidate, OverlapStage(), hooks));
  return candidate;
}

absl::StatusOr<Evaluation> Planner::Evaluate(Candidate candidate, const Passes& rest) const {
  MESHLOOM_TRY(Run(candidate, rest));
  return Schedule(std::move(candidate), INT64_MAX);
}

absl::StatusOr<Evaluation> Planner::Schedule(Candidate candidate, int64_t limit) const {
  Evaluation result = {std::move(candidate)};
  CompileOptions options = job_.options;
  options.memory_limit = limit;
  PassContext context = {job_.target, options, result.graph.remarks, result.plan};
  MESHLOOM_ASSIGN(result.host, BuildHostProgram(*result.graph.module, context));
  result.timeline = PredictTimeline(result.host, job_.target);
  result.counts = CountStatistics(result.host);
  return result;
}

}  // namespace meshloom::planning
