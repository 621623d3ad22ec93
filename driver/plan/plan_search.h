#pragma once

// Choosing a Plan by the predicted time and memory of the whole program.
//
// A pass judges each dot or array by itself. Only a schedule shows how much of a transfer other
// work hides anyway, and where memory peaks. So plans are lowered, without compiling any kernel,
// and the fastest that fits wins. docs/cost-model.md and docs/memory.md say which.

#include "driver/program.h"

namespace meshloom {

struct PlannedGraph {
  Graph graph;
  HostProgram host;
};

// The outcome of CompilePipeline under the best plan. The hooks see only that plan's passes.
absl::StatusOr<PlannedGraph> BuildPlannedGraph(const CompileJob& job, const PassHooks& hooks = {});

}  // namespace meshloom
