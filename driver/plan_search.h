#pragma once

// Choosing a Plan by the predicted timeline of the whole program.
//
// The windowing pass judges each dot by itself. Only a schedule shows how much of a collective
// other work hides anyway, and how much memory the rings take. So a few plans are lowered, without
// compiling any kernel, and the fastest that fits in memory wins. docs/cost-model.md lists them.

#include <optional>

#include "driver/program.h"

namespace meshloom {

struct PlannedGraph {
  Graph graph;
  std::optional<HostProgram> host;  // If the search has already generated it.
};

// The outcome of CompilePipeline under the best plan. The hooks see only that plan's passes.
absl::StatusOr<PlannedGraph> BuildPlannedGraph(const CompileJob& job, const PassHooks& hooks = {});

}  // namespace meshloom
