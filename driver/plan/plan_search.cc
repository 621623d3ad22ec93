#include "driver/plan/plan_search.h"

#include <utility>

#include "driver/plan/memory_search.h"
#include "driver/plan/ring_search.h"

namespace meshloom {
namespace planning {
namespace {

absl::StatusOr<Evaluation> Search(const Planner& planner) {
  MESHLOOM_ASSIGN(Evaluation fastest, FastestRings(planner));
  const CompileJob& job = planner.job();
  const int64_t allowed = MemoryAllowed(job, fastest.host.device_count);
  // Only a refusal has to say how little would do.
  const bool is_hopeless =
      !job.options.memory_limit && fastest.bytes() - fastest.counts.temp_bytes > allowed;
  if (fastest.bytes() <= allowed || is_hopeless) return fastest;
  return FitIntoMemory(planner, std::move(fastest), allowed);
}

absl::Status Replay(const Planner& planner, const Plan& plan, const PassHooks& hooks) {
  MESHLOOM_ASSIGN(Candidate candidate, planner.WithRings(plan, hooks));
  return planner.Run(candidate, PipelineAfterOverlap(), hooks);
}

}  // namespace
}  // namespace planning

absl::StatusOr<PlannedGraph> BuildPlannedGraph(const CompileJob& job, const PassHooks& hooks) {
  MESHLOOM_ASSIGN(Graph partitioned, BuildGraph(job, PipelineBeforeOverlap(), hooks));
  const planning::Planner planner(job, std::move(partitioned));
  absl::StatusOr<planning::Evaluation> best = planning::Search(planner);
  // After a failure too, so that the graphs that led to it can be dumped.
  if (hooks.after_each || hooks.before_verifying) {
    const Plan plan = best.ok() ? best->plan : Plan{job.options.collective_matmul};
    MESHLOOM_TRY(planning::Replay(planner, plan, hooks));
  }
  MESHLOOM_TRY(best.status());
  return PlannedGraph{std::move(best->graph), std::move(best->host)};
}

}  // namespace meshloom
