#pragma once

// Random programs: making one, trying it, and shrinking one that fails.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/hardware.h"
#include "driver/program.h"
#include "target/pass.h"

namespace meshloom::random_programs {

// A program, with its arguments and how to compile it.
struct Trial {
  std::unique_ptr<Module> module;
  std::vector<Literal> arguments;
  CompileOptions options;
  bool for_gpu = false;  // Off CUDA: whether to plan for a GPU all the same.
  uint64_t seed = 0;
  bool full_size = false;            // It has no data then, and is only compiled.
  std::vector<std::string> effects;  // The configs of the calls that each device makes, in order.
  bool small_nodes = false;          // Whether to plan for kSmallNodes, on any backend.
  // At most one of these: a limit, as a share of the temporaries that it takes without one; or a
  // plan to follow, whether or not that helps.
  std::optional<double> memory_share;
  MemoryPlan memory_plan;

  Trial Clone() const {
    return {module->Clone(), arguments, options,     for_gpu,      seed,
            full_size,       effects,   small_nodes, memory_share, memory_plan};
  }
  // Leaves the same results. Returns whether there were any.
  bool DropEffects();
};

// A target on which transfers change trips, and collectives run in two levels.
inline constexpr char kSmallNodes[] = MESHLOOM_SOURCE_DIR "/tests/support/small_nodes.textproto";

// Of the custom calls that are the effects. Each takes a token and an array, and gives a token.
inline constexpr char kRecordTarget[] = "record";

// The programs with these seeds are attention. No order of a softmax's sums is exact, so they alone
// are allowed what rounding explains, and a little for the terms that cancel in a gradient.
inline constexpr double kAttentionRtol = 1e-4;
inline constexpr uint64_t kAttentionPeriod = 12;
inline bool IsAttention(uint64_t seed) { return seed % kAttentionPeriod == 0; }

absl::StatusOr<Trial> Generate(uint64_t seed, bool full_size = false);

// Under the trial's plan or limit. A limit that is refused gives way to the size that is asked for.
absl::StatusOr<Program> CompileTrial(const Trial& trial, CompileJob job);

// Prints the program, compiles that text and runs it on `backend`, with poisoned memory and
// shuffled streams. The results must equal the evaluator's for the program as generated, and
// its effects must come in order. With kReference, the evaluator runs the outcome of the passes.
absl::Status Check(const Trial& trial, BackendKind backend);

// The flags with which Check compiles.
std::string Flags(const Trial& trial, BackendKind backend);

// A smaller trial that still `fails`.
Trial Shrink(Trial trial, const std::function<bool(const Trial&)>& fails);

}  // namespace meshloom::random_programs
