#pragma once

// The stages of the pipeline, in the order that they run.

#include <functional>
#include <optional>
#include <vector>

#include "target/pass.h"

namespace meshloom {

struct Pass {
  const char* name;
  std::function<PassFunction> run;
  bool counts_readers = false;  // Dead code would mislead it, so that is removed first.
  std::optional<ModuleStage> completes;
};
using Passes = std::vector<Pass>;

Passes ShardingImportStage();
Passes ImportStage();
Passes SimplifyStage();  // Also runs after partitioning and after overlapping.
Passes ExpandStage();
Passes AttentionStage();
Passes PartitionStage();
Passes CollectiveStage();
Passes UpdateStage();
Passes OverlapStage();  // The passes that a Plan steers.
Passes RingStage();
Passes MemoryStage();
Passes CombineStage();
Passes LayoutStage();
Passes FusionStage();
Passes TripStage();
Passes OrderStage();

}  // namespace meshloom
