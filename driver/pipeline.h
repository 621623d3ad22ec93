#pragma once

#include <functional>

#include "driver/stages.h"

namespace meshloom {

// Turns what exporters write into our own ops. The reference evaluator runs on the outcome.
Passes ImportPipeline();

// Everything from a parsed module to a fused, per-device one, import included.
Passes CompilePipeline();
// The same in parts, around OverlapStage, which is tried with several plans.
Passes PipelineBeforeOverlap();
Passes PipelineAfterOverlap();
// The last of those in turn, split where the plan has done all that it does to save memory.
Passes PipelineThroughMemory();
Passes PipelineAfterMemory();

// Each pass of the pipeline once, in the order that they first run.
Passes AllPasses();

// Looks up a comma-separated list of pass names.
absl::StatusOr<Passes> PassesNamed(absl::string_view names);

struct PassHooks {
  std::function<absl::Status(const Pass&, const Module&)> after_each;
  // The same, but the graph may be invalid.
  std::function<absl::Status(const Pass&, const Module&)> before_verifying;
};

// Runs the passes in order, verifying the module after each one that changes it.
absl::Status RunPasses(const Passes& passes, Module& module, PassContext& context,
                       const PassHooks& hooks = {});

}  // namespace meshloom
