#include "driver/pipeline.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "driver/near_miss.h"
#include "ir/verifier.h"
#include "passes/dce.h"

namespace meshloom {
namespace {

Passes Chain(std::initializer_list<Passes> stages) {
  Passes passes;
  for (const Passes& stage : stages) passes.insert(passes.end(), stage.begin(), stage.end());
  return passes;
}

}  // namespace

// Shardings come first, because they are written on the calls and tuples that import dissolves.
Passes ImportPipeline() { return Chain({ShardingImportStage(), ImportStage()}); }

Passes PipelineBeforeOverlap() {
  return Chain({
      ImportPipeline(),
      SimplifyStage(),
      // Before partitioning, which then needs no rule for the rare ops.
      ExpandStage(),
      SimplifyStage(),
      // Before partitioning, which then splits whole regions and never their scores.
      AttentionStage(),
      SimplifyStage(),
      PartitionStage(),  // Shapes are per-device from here on.
      SimplifyStage(),
      // Before overlapping, which looks for the reduce-scatters that this forms.
      CollectiveStage(),
      UpdateStage(),
  });
}

Passes PipelineAfterOverlap() { return Chain({PipelineThroughMemory(), PipelineAfterMemory()}); }

Passes PipelineThroughMemory() {
  return Chain({
      RingStage(),
      SimplifyStage(),
      // After the rings are made, so that a dot that is made again sums in the same order.
      MemoryStage(),
  });
}

Passes PipelineAfterMemory() {
  return Chain({
      // After overlapping, which takes collectives of one array only.
      CombineStage(),
      LayoutStage(),
      FusionStage(),
      // After fusing, so that the trips that it peels off are only lowered again.
      TripStage(),
      OrderStage(),
  });
}

Passes CompilePipeline() {
  return Chain({PipelineBeforeOverlap(), OverlapStage(), PipelineAfterOverlap()});
}

Passes AllPasses() {
  Passes passes;
  for (const Pass& pass : CompilePipeline()) {
    const auto same_name = [&](const Pass& seen) {
      return absl::string_view(seen.name) == pass.name;
    };
    if (std::ranges::none_of(passes, same_name)) passes.push_back(pass);
  }
  return passes;
}

absl::StatusOr<Passes> PassesNamed(absl::string_view names) {
  const Passes all = AllPasses();
  std::vector<std::string> known;
  for (const Pass& pass : all) known.emplace_back(pass.name);
  Passes passes;
  for (absl::string_view word : absl::StrSplit(names, ',', absl::SkipWhitespace())) {
    const absl::string_view name = absl::StripAsciiWhitespace(word);
    const auto found = std::find(known.begin(), known.end(), name);
    if (found == known.end()) {
      return BadInput("there is no pass '", name, "'", Suggestion(name, known),
                      "; `meshloom opt --list-passes` lists them");
    }
    passes.push_back(all[found - known.begin()]);
    passes.back().completes.reset();
  }
  return passes;
}

absl::Status RunPasses(const Passes& passes, Module& module, PassContext& context,
                       const PassHooks& hooks) {
  for (const Pass& pass : passes) {
    if (pass.counts_readers) MESHLOOM_TRY(RemoveDeadCode(module, context).status());
    MESHLOOM_ASSIGN(bool changed, pass.run(module, context));
    // A stage promises nothing to a module that skipped the one before.
    if (pass.completes == static_cast<ModuleStage>(static_cast<int>(module.stage) + 1)) {
      module.stage = *pass.completes;
      changed = true;
    }
    // Before verifying, so that a broken graph is dumped too.
    if (hooks.before_verifying) MESHLOOM_TRY(hooks.before_verifying(pass, module));
    if (const absl::Status valid = changed ? Verify(module) : absl::OkStatus(); !valid.ok()) {
      return InternalError("the pass '", pass.name, "' left an invalid graph: ", valid.message());
    }
    if (hooks.after_each) MESHLOOM_TRY(hooks.after_each(pass, module));
  }
  return absl::OkStatus();
}

}  // namespace meshloom
