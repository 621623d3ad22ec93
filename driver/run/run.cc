#include "driver/run/run.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <absl/container/flat_hash_set.h>

#include "driver/stopwatch.h"
#include "driver/units.h"
#include "ir/evaluator/evaluator.h"
#include "ir/mesh/sharding.h"
#include "runtime/cluster/cluster.h"
#include "runtime/host/statistics.h"
#include "target/machine.h"

namespace meshloom {
namespace {

// Holds a program's arguments and results from one step to the next.
class Stepper {
 public:
  virtual ~Stepper() = default;

  // Readies the first step, or the next one. Neither is timed.
  virtual absl::Status Restart() = 0;
  virtual absl::Status FeedBack() = 0;

  virtual absl::Status Step() = 0;
  virtual absl::StatusOr<Literal> Result(int64_t index, bool everywhere) = 0;
};

class ReferenceStepper final : public Stepper {
 public:
  ReferenceStepper(const Module& module, absl::Span<const Donation> feedback,
                   absl::Span<const Literal> inputs, const std::optional<Jitter>& jitter)
      : module_(module), feedback_(feedback), inputs_(inputs), jitter_(jitter) {}

  absl::Status Restart() override {
    arguments_.assign(inputs_.begin(), inputs_.end());
    return absl::OkStatus();
  }

  absl::Status FeedBack() override {
    for (const Donation& link : feedback_) arguments_[link.argument] = results_[link.result];
    return absl::OkStatus();
  }

  absl::Status Step() override {
    MESHLOOM_ASSIGN(results_, Evaluate(module_, arguments_, jitter_));
    return absl::OkStatus();
  }

  absl::StatusOr<Literal> Result(int64_t index, bool /*everywhere*/) override {
    return results_[index];
  }

 private:
  const Module& module_;
  absl::Span<const Donation> feedback_;
  absl::Span<const Literal> inputs_;
  std::optional<Jitter> jitter_;
  std::vector<Literal> arguments_;
  std::vector<Literal> results_;
};

class DeviceStepper final : public Stepper {
 public:
  DeviceStepper(const Program& program, Executor& executor, absl::Span<const Literal> inputs,
                const RunOptions& options)
      : program_(program),
        signature_(program.host.signature),
        feedback_(options.feedback),
        executor_(executor),
        inputs_(inputs),
        check_copies_(options.check_copies),
        cluster_(options.executor.load.cluster.get()),
        arguments_(signature_.arguments.size()),
        results_(signature_.results.size()) {}

  absl::Status Restart() override {
    for (const Donation& link : feedback_) arguments_[link.argument].clear();
    for (const Donation& donation : program_.host.donations) results_[donation.result].clear();
    return Replenish();
  }

  absl::Status FeedBack() override {
    for (const Donation& link : feedback_) {
      const ArraySpec& to = signature_.arguments[link.argument];
      if (SameShards(to, signature_.results[link.result], program_.host.device_count)) {
        // The next step's result gets the memory that this step's argument no longer needs.
        std::swap(arguments_[link.argument], results_[link.result]);
      } else {
        MESHLOOM_ASSIGN(const Literal whole, Result(link.result, /*everywhere=*/true));
        MESHLOOM_ASSIGN(arguments_[link.argument], executor_.Upload(whole, to));
      }
    }
    return Replenish();
  }

  absl::Status Step() override {
    MESHLOOM_TRY(executor_.Run(absl::MakeSpan(arguments_), absl::MakeSpan(results_)));
    return Meet("the end of a step");
  }

  absl::StatusOr<Literal> Result(int64_t index, bool everywhere) override {
    return executor_.Download(results_[index], signature_.results[index], check_copies_,
                              everywhere);
  }

 private:
  // Uploads the arguments that are not on the devices.
  absl::Status Replenish() {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!arguments_[i].empty()) continue;
      MESHLOOM_ASSIGN(arguments_[i], executor_.Upload(inputs_[i], signature_.arguments[i]));
    }
    MESHLOOM_TRY(executor_.Prepare(arguments_, absl::MakeSpan(results_)));
    return Meet("the start of a step");
  }

  // A step's time runs from when all processes are ready until all have finished.
  absl::Status Meet(const char* what) const {
    return cluster_ ? cluster_->Barrier(what) : absl::OkStatus();
  }

  const Program& program_;
  const Signature& signature_;
  absl::Span<const Donation> feedback_;
  Executor& executor_;
  absl::Span<const Literal> inputs_;
  bool check_copies_;
  Cluster* cluster_;
  std::vector<DeviceArray> arguments_;
  std::vector<DeviceArray> results_;
};

int64_t ResultToWatch(const Signature& signature, absl::Span<const Donation> feedback) {
  std::vector<bool> fed_back(signature.results.size());
  for (const Donation& link : feedback) fed_back[link.result] = true;
  for (size_t i = 0; i < signature.results.size(); ++i) {
    const Shape& shape = signature.results[i].shape;
    if (!fed_back[i] && IsFloat(shape.type()) && shape.element_count() == 1) return i;
  }
  return -1;
}

absl::Status RunRepeat(Stepper& stepper, const RunOptions& options, RunReport& report) {
  double& seconds = report.seconds.emplace_back();
  report.watched_values.clear();
  for (int64_t step = 0; step < options.steps; ++step) {
    if (options.before_step) options.before_step(report.seconds.size() - 1, step);
    MESHLOOM_TRY(step == 0 ? stepper.Restart() : stepper.FeedBack());
    const Stopwatch stopwatch;
    MESHLOOM_TRY(stepper.Step());
    seconds += stopwatch.Seconds();
    if (report.watched_result < 0) continue;
    MESHLOOM_ASSIGN(const Literal watched,
                    stepper.Result(report.watched_result, /*everywhere=*/true));
    report.watched_values.push_back(watched.GetDouble(0));
  }
  return absl::OkStatus();
}

absl::StatusOr<RunReport> Drive(Stepper& stepper, const Signature& signature,
                                const RunOptions& options) {
  RunReport report;
  if (options.steps > 1) report.watched_result = ResultToWatch(signature, options.feedback);
  for (int64_t repeat = 0; repeat < options.repeats; ++repeat) {
    MESHLOOM_TRY(RunRepeat(stepper, options, report));
  }
  if (options.delivery == Results::kNowhere) return report;
  for (size_t i = 0; i < signature.results.size(); ++i) {
    MESHLOOM_ASSIGN(report.results.emplace_back(),
                    stepper.Result(i, options.delivery == Results::kEverywhere));
  }
  return report;
}

double WholeBytes(const Signature& signature) {
  double bytes = 0;
  for (const ArraySpec& spec : signature.arguments) bytes += spec.shape.byte_size();
  for (const ArraySpec& spec : signature.results) bytes += spec.shape.byte_size();
  return bytes;
}

absl::Status CheckHostMemory(double bytes) {
  const int64_t available = MachineMemoryBytes();
  if (bytes <= available) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("this run needs ", BytesText(bytes), " of memory, but this process may use ",
                   BytesText(available), "; `meshloom compile` works without it"));
}

// The most that one device's values take at once, if each is dropped after its last use.
double PeakBytes(const Computation& computation) {
  const auto own_bytes = [](const Instruction& value) -> double {
    const bool borrowed = value.is(Opcode::kParameter) || value.is(Opcode::kTuple) ||
                          value.is(Opcode::kGetTupleElement) || value.is(Opcode::kReshape);
    return borrowed ? 0 : value.shape.byte_size();
  };
  std::vector<size_t> uses_seen(computation.id_bound());
  double live = 0;
  double peak = 0;
  for (const Instruction* instruction : computation.PostOrder()) {
    live += own_bytes(*instruction);
    peak = std::max(peak, live);
    for (const Instruction* operand : instruction->operands()) {
      const bool last_use = ++uses_seen[operand->id()] == operand->users().size();
      if (last_use && !instruction->is(Opcode::kTuple)) live -= own_bytes(*operand);
    }
  }
  return peak;
}

}  // namespace

Remarks WarningsOf(absl::Span<const Fallback> fallbacks) {
  Remarks warnings;
  for (const Fallback& fallback : fallbacks) {
    warnings.push_back({.kind = Remark::Kind::kWarning,
                        .origin = fallback.step != nullptr ? fallback.step->origin : nullptr,
                        .message = fallback.message});
  }
  return warnings;
}

int64_t CountLibraryFallbacks(const HostProgram& program, absl::Span<const Fallback> fallbacks) {
  absl::flat_hash_set<const Step*> generated;
  for (const Fallback& fallback : fallbacks) {
    if (fallback.without_library) generated.insert(fallback.step);
  }
  int64_t count = 0;
  ForEachCountedStep(program, [&](const CountedStep& counted) {
    if (generated.contains(&counted.step)) count += std::min(counted.runs, INT64_MAX - count);
  });
  return count;
}

bool SameShards(const ArraySpec& a, const ArraySpec& b, int64_t device_count) {
  if (a.shape != b.shape || a.space != b.space) return false;
  if (a.sharding == b.sharding) return true;
  const Sharding whole = Sharding::Replicated(a.shape.rank());
  return SamePlacement(a.sharding ? *a.sharding : whole, b.sharding ? *b.sharding : whole,
                       device_count);
}

absl::Status CheckRunnable(const Program& program, BackendKind backend,
                           const CallHandlers& handlers, const Cluster* cluster) {
  MESHLOOM_TRY(CheckRunnable(program.host, handlers));
  const Statistics counts = CountStatistics(program.host);
  const double each =
      counts.host_bytes + (backend == BackendKind::kCpu ? counts.memory_bytes() : 0);
  // Only rank 0 puts whole arrays together.
  const bool assembles = cluster == nullptr || cluster->rank() == 0;
  return CheckHostMemory((assembles ? WholeBytes(program.host.signature) : 0) +
                         each * OwnDevices(cluster, counts.devices).size());
}

absl::Status CheckEvaluable(const Module& module) {
  double peak = 0;
  for (const Computation* computation : module.ArrayComputations()) {
    peak = std::max(peak, PeakBytes(*computation));
  }
  return CheckHostMemory(WholeBytes(SignatureOf(module)) +
                         peak * (module.partitioned ? module.device_count() : 1));
}

absl::StatusOr<RunReport> Run(const Program& program, BackendKind backend_kind,
                              absl::Span<const Literal> arguments, const RunOptions& options) {
  MESHLOOM_ASSIGN(
      const std::unique_ptr<Backend> backend,
      MakeBackend(backend_kind, program.host.device_count, options.executor.load.cluster.get()));
  MESHLOOM_ASSIGN(const std::unique_ptr<Executor> executor,
                  Executor::Load(*backend, program.host, program.code, options.executor));
  DeviceStepper stepper(program, *executor, arguments, options);
  MESHLOOM_ASSIGN(RunReport report, Drive(stepper, program.host.signature, options));
  report.backend = backend->Description();
  report.fallbacks = executor->Fallbacks();
  if (const Cluster* cluster = options.executor.load.cluster.get()) {
    absl::StrAppend(&report.backend, " in the first of ", cluster->size(), " processes");
  }
  if (options.executor.load.record_timings) report.timings = executor->TakeTimings();
  return report;
}

absl::StatusOr<RunReport> Run(const Module& module, absl::Span<const Literal> arguments,
                              const RunOptions& options, const std::optional<Jitter>& jitter) {
  ReferenceStepper stepper(module, options.feedback, arguments, jitter);
  MESHLOOM_ASSIGN(RunReport report, Drive(stepper, SignatureOf(module), options));
  report.backend = "reference";
  return report;
}

}  // namespace meshloom
