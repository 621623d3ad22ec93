#include "driver/stages.h"

#include "passes/cse.h"
#include "passes/dce.h"
#include "passes/expand/convolution.h"
#include "passes/expand/cumulative.h"
#include "passes/expand/reduce_window.h"
#include "passes/expand/rng.h"
#include "passes/expand/select_and_scatter.h"
#include "passes/expand_top_k.h"
#include "passes/flatten_ragged_dots.h"
#include "passes/fusion/fuse.h"
#include "passes/fusion/fuse_library_epilogues.h"
#include "passes/import/custom_calls.h"
#include "passes/import/expand_scans.h"
#include "passes/import/flatten_tuples.h"
#include "passes/import/inline_calls.h"
#include "passes/import/normalize_ops.h"
#include "passes/import/order_effects.h"
#include "passes/legalize_collectives.h"
#include "passes/matmul/canonicalize_dots.h"
#include "passes/matmul/fold_fp8_scales.h"
#include "passes/matmul/pad_matmuls.h"
#include "passes/matmul/split_contractions.h"
#include "passes/remove_barriers.h"
#include "passes/scatter_to_select.h"
#include "passes/simplify/simplify.h"
#include "passes/split_concatenates.h"
#include "passes/split_reductions.h"
#include "passes/widen_half_sums.h"
#include "spmd/collectives/cancel_gathers.h"
#include "spmd/collectives/combine_collectives.h"
#include "spmd/collectives/form_reduce_scatters.h"
#include "spmd/collectives/hoist_collectives.h"
#include "spmd/collectives/merge_reductions.h"
#include "spmd/collectives/sink_reductions.h"
#include "spmd/import/import_shardings.h"
#include "spmd/overlap/unroll_rings.h"
#include "spmd/overlap/window_einsums.h"
#include "spmd/overlap/windowed_einsum_handler.h"
#include "spmd/partition/partition.h"
#include "spmd/propagation/propagate_shardings.h"

namespace meshloom {

Passes ShardingImportStage() { return {{"import-shardings", ImportShardings}}; }

Passes ImportStage() {
  return {
      // First, so that a callback in a function that is called often is reported once.
      {"import-custom-calls", ImportCustomCalls},
      // Before the passes that add instructions, while these are still in the text's order.
      {"order-effects", OrderEffects},
      {"normalize-ops", NormalizeOps},
      {"inline-calls", InlineCalls},
      {"expand-scans", ExpandScans},
      // Last, because the others leave nested tuples behind.
      {"flatten-tuples", FlattenTuples},
  };
}

Passes SimplifyStage() {
  return {
      {"simplify", Simplify},
      {"cse", EliminateCommonSubexpressions},
      {"dce", RemoveDeadCode},
  };
}

Passes ExpandStage() {
  return {
      {"expand-convolution", ExpandConvolutions},
      {"expand-select-and-scatter", ExpandSelectAndScatters},
      {"expand-rng", ExpandRngBitGenerators},
      // After the passes that make sums, and before those that take them apart.
      {"widen-half-sums", WidenHalfSums},
      {"expand-cumulative-inits", ExpandCumulativeInits},
      {"expand-reduce-window", ExpandReduceWindows},
      // Before partitioning, so that it is the fp8 arrays that get resharded.
      {"fold-fp8-scales", FoldFp8Scales},
  };
}

Passes PartitionStage() {
  return {
      {"propagate-shardings", PropagateShardings},
      {"partition", Partition},
      {"narrow-whole-dots", NarrowWholeDots},
      // After partitioning, so that each device sorts only its own rows.
      {"flatten-ragged-dots", FlattenRaggedDots},
  };
}

Passes CollectiveStage() {
  return {
      {"cancel-gathers", CancelGathers},
      // First, so that a sum of all-reduces is one by the time it is sliced or accumulated.
      {"merge-reductions", MergeReductions},
      {"form-reduce-scatters", FormReduceScatters},
      // The passes below count the readers of a value, so the dead ones must go.
      {"dce", RemoveDeadCode},
      {"hoist-collectives", HoistCollectives},
      {"sink-reductions", SinkReductions},
      {"dce", RemoveDeadCode},
  };
}

Passes CombineStage() { return {{"combine-collectives", CombineCollectives}}; }

Passes OverlapStage() {
  return {
      {"window-einsums", WindowEinsums},
      {"windowed-einsum-handler", HandleWindowedEinsums},
      // Last, because the handler recognizes a ring by its loop.
      {"unroll-rings", UnrollRings},
  };
}

// From here on a copy means "dense, in memory", so the simplifier must not run again.
Passes FusionStage() {
  return {
      {"expand-top-k", ExpandTopK},
      {"split-concatenates", SplitConcatenates},
      {"legalize-collectives", LegalizeCollectives},
      {"scatter-to-select", ScatterToSelect},
      {"pad-matmuls", PadMatmuls},
      {"dce", RemoveDeadCode},
      {"split-contractions", SplitContractions},
      {"dce", RemoveDeadCode},
      {"canonicalize-dots", CanonicalizeDots},
      {"dce", RemoveDeadCode},
      {"split-reductions", SplitReductions},   // Some dots have just become reductions.
      {"cse", EliminateCommonSubexpressions},  // Dots that need the same copy share it.
      {"remove-barriers", RemoveBarriers},
      {"dce", RemoveDeadCode},
      {"fuse-library-epilogues", FuseLibraryEpilogues},
      // Last, because a fusion hides its ops from other passes.
      {"fuse", Fuse},
  };
}

}  // namespace meshloom
