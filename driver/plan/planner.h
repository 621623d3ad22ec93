#pragma once

// Takes a partitioned graph through the passes that obey a plan, a part at a time.

#include <optional>

#include "codegen/timeline.h"
#include "driver/program.h"
#include "runtime/host/statistics.h"

namespace meshloom::planning {

// A plan, and the graph as far as it has been taken.
struct Candidate {
  Plan plan;
  Graph graph;

  const std::vector<OriginPtr>& windowed_dots() const { return graph.module->windowed_dots; }
  Candidate Clone() const { return {plan, {graph.module->Clone(), graph.remarks}}; }
};

struct Evaluation : Candidate {
  HostProgram host;
  Timeline timeline;
  Statistics counts;

  double seconds() const { return timeline.seconds; }
  int64_t bytes() const { return counts.memory_bytes(); }
};

class Planner {
 public:
  Planner(const CompileJob& job, Graph partitioned)
      : job_(job), partitioned_{.graph = std::move(partitioned)} {}

  const CompileJob& job() const { return job_; }
  const Module& partitioned() const { return *partitioned_.graph.module; }

  absl::Status Run(Candidate& candidate, const Passes& passes, const PassHooks& hooks = {}) const;

  // The graph after OverlapStage.
  absl::StatusOr<Candidate> WithRings(Plan plan, const PassHooks& hooks = {}) const;

  // Runs `rest`, which ends the pipeline, and schedules the outcome as if memory were endless. So
  // what a plan costs does not depend on the limit.
  absl::StatusOr<Evaluation> Evaluate(Candidate candidate, const Passes& rest) const;

  // Schedules a graph that has been through the pipeline, within `limit` if it can.
  absl::StatusOr<Evaluation> Schedule(Candidate candidate, int64_t limit) const;

 private:
  const CompileJob& job_;
  Candidate partitioned_;
};

}  // namespace meshloom::planning
