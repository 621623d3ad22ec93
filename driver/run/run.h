#pragma once

// Running a program on whole arrays in host memory.

#include <cstdint>
#include <functional>
#include <vector>

#include "driver/hardware.h"
#include "driver/program.h"
#include "ir/evaluator/jitter.h"
#include "runtime/executor.h"

namespace meshloom {

// Which of a cluster's processes get a run's results.
enum class Results : uint8_t { kEverywhere, kOnRankZero, kNowhere };

struct RunOptions {
  int64_t repeats = 1;             // Each starts from the same arguments.
  int64_t steps = 1;               // In a repeat.
  std::vector<Donation> feedback;  // The results that replace arguments between steps.
  ExecutorOptions executor;
  bool check_copies = false;  // Devices that hold the same part of a result must agree.
  std::function<void(int64_t repeat, int64_t step)> before_step;
  Results delivery = Results::kEverywhere;
};

// Apart from `seconds`, this describes the last repeat.
struct RunReport {
  std::string backend;
  std::vector<Literal> results;
  std::vector<double> seconds;  // One for each repeat.
  // With several steps: a floating-point scalar result that is not fed back, such as a loss.
  int64_t watched_result = -1;
  std::vector<double> watched_values;  // After each step.
  std::vector<DeviceTimings> timings;  // Of the last step.
  std::vector<Fallback> fallbacks;
};

Remarks WarningsOf(absl::Span<const Fallback> fallbacks);
// The matmuls of one run that a generated kernel does in a library's place.
int64_t CountLibraryFallbacks(const HostProgram& program, absl::Span<const Fallback> fallbacks);

// Whether each device's shard of one can stand for its shard of the other.
bool SameShards(const ArraySpec& a, const ArraySpec& b, int64_t device_count);

// These refuse what cannot run, or would not fit in this machine's memory, before any is taken.
absl::Status CheckRunnable(const Program& program, BackendKind backend,
                           const CallHandlers& handlers = {}, const Cluster* cluster = nullptr);
absl::Status CheckEvaluable(const Module& module);

absl::StatusOr<RunReport> Run(const Program& program, BackendKind backend,
                              absl::Span<const Literal> arguments, const RunOptions& options);

// With the reference evaluator.
absl::StatusOr<RunReport> Run(const Module& module, absl::Span<const Literal> arguments,
                              const RunOptions& options, const std::optional<Jitter>& jitter = {});

}  // namespace meshloom
