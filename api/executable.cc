#include <map>
#include <mutex>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include "api/internals.h"
#include "driver/run/run.h"
#include "driver/stopwatch.h"
#include "ir/mesh/sharding.h"
#include "runtime/cluster/cluster.h"

namespace meshloom {
namespace {

const Program& ProgramOf(const CompiledProgram& program) { return Internals::Of(program)->program; }

absl::StatusOr<CompiledProgram> ForTarget(const CompiledProgram& program, const Target& target) {
  CompileJob job = ProgramOf(program).job;
  if (SameInstructionSet(job.target, target)) return program;
  const Stopwatch stopwatch;
  const std::string notice =
      absl::StrCat("recompiled for ", target.name, ", since it was compiled for ", job.target.name);
  job.target = target;
  MESHLOOM_ASSIGN(Program recompiled, Compile(std::move(job)));
  return Publish(std::move(recompiled), stopwatch.Seconds(), {notice});
}

absl::StatusOr<std::shared_ptr<Backend>> SharedBackend(BackendKind kind, int64_t device_count,
                                                       const Cluster* cluster) {
  static std::mutex mutex;
  static std::map<std::tuple<int64_t, const Cluster*, uint64_t>, std::weak_ptr<Backend>> backends;
  const std::lock_guard lock(mutex);
  // One CPU backend serves meshes of every size.
  std::weak_ptr<Backend>& known =
      backends[{kind == BackendKind::kCuda ? device_count : 0, cluster, ForkCount()}];
  std::shared_ptr<Backend> backend = known.lock();
  if (backend == nullptr) {
    MESHLOOM_ASSIGN(backend, MakeBackend(kind, device_count, cluster));
    known = backend = OwnedByThisProcess(std::move(backend));
  }
  return backend;
}

absl::Status Inherited(absl::string_view what) {
  return absl::FailedPreconditionError(absl::StrCat(
      what, " cannot be used after a fork; make another in the child, or start it with exec"));
}

// Guards which memory each array holds, since one thread may donate what another is using.
std::mutex holdings;
// A child must not inherit it locked.
[[maybe_unused]] const int holds_over_forks =
    pthread_atfork([] { holdings.lock(); }, [] { holdings.unlock(); }, [] { holdings.unlock(); });

DeviceArray HeldBy(const ShardedArray* array) {
  const std::lock_guard lock(holdings);
  const auto* state = array == nullptr ? nullptr : Internals::Of(*array);
  return state == nullptr ? DeviceArray() : state->shards;
}

absl::StatusOr<DeviceArray> CopyFor(const Executable& executable, size_t argument,
                                    const ShardedArray& array) {
  const auto& state = *Internals::Of(executable);
  MESHLOOM_ASSIGN(const Array whole, array.ToHost());
  return state.executor->Upload(Internals::Of(whole)->value,
                                ProgramOf(state.program).host.signature.arguments[argument]);
}

// The memory to run with: the array's own if the program can take it as it is, or else a copy.
absl::StatusOr<DeviceArray> ShardsFor(const Executable& executable, size_t argument,
                                      const ShardedArray* array) {
  DeviceArray shards = HeldBy(array);
  if (shards.empty()) {
    return BadInput("argument ", argument, " is null, was moved from, or was donated to a run");
  }
  const auto& given = *Internals::Of(*array);
  const auto& state = *Internals::Of(executable);
  const HostProgram& host = ProgramOf(state.program).host;
  const bool fits = given.backend == state.backend && given.device_count == host.device_count &&
                    SameShards(given.spec, host.signature.arguments[argument], host.device_count);
  return fits ? std::move(shards) : CopyFor(executable, argument, *array);
}

// Leaves `array` without its memory, unless anything but `input` is reading that: another argument
// of the run, or another thread.
bool TakeMemory(ShardedArray& array, const DeviceArray& input) {
  const std::lock_guard lock(holdings);
  if (input[0].use_count() > 2) return false;  // The array and `input` are two.
  Internals::Of(array)->shards.clear();
  return true;
}

}  // namespace

absl::Status CheckArgumentCount(const HostProgram& host, size_t count) {
  if (count == host.signature.arguments.size()) return absl::OkStatus();
  return BadInput("the program takes ", host.signature.arguments.size(), " arguments, not ", count);
}

absl::Status Executable::State::CheckNotInherited() const {
  return forks == ForkCount() ? absl::OkStatus() : Inherited("an executable");
}

ShardedArray::ShardedArray(std::unique_ptr<State> state) : state_(std::move(state)) {}
ShardedArray::ShardedArray(ShardedArray&&) noexcept = default;
ShardedArray& ShardedArray::operator=(ShardedArray&&) noexcept = default;
ShardedArray::~ShardedArray() = default;

ArrayInfo ShardedArray::info() const {
  return state_ == nullptr ? ArrayInfo() : InfoOf(state_->spec);
}

bool ShardedArray::donated() const { return HeldBy(this).empty(); }

absl::StatusOr<Array> ShardedArray::ToHost() const {
  return Guarded([&]() -> absl::StatusOr<Array> {
    const DeviceArray shards = HeldBy(this);
    if (shards.empty()) return BadInput("the array was moved from, or donated to a run");
    Backend* backend = state_->backend.get();
    const ArraySpec& spec = state_->spec;
    const std::shared_ptr<Cluster>& cluster = state_->cluster;
    const int64_t device_count = state_->device_count;
    if (cluster != nullptr && state_->forks != ForkCount())
      return Inherited("an array of a process group");
    // One process can then read it without the others, as it does to print a loss.
    const bool whole_here =
        spec.sharding != nullptr && spec.sharding->manual.empty() &&
        SameShards(spec, {spec.name, spec.shape, nullptr, spec.space}, device_count);
    if (cluster != nullptr && whole_here) {
      Literal value(spec.shape);
      MESHLOOM_TRY(
          backend->CopyToHost(OwnDevices(cluster.get(), device_count)[0], shards[0].get(),
                              {value.mutable_data(), static_cast<size_t>(value.byte_size())}));
      return Internals::Make<Array>(std::move(value));
    }
    MESHLOOM_ASSIGN(Literal value,
                    DownloadArray(*backend, cluster.get(), device_count, shards, spec));
    return Internals::Make<Array>(std::move(value));
  });
}

absl::StatusOr<Executable> Executable::Load(const CompiledProgram& program,
                                            const LoadSettings& settings) {
  return Guarded([&]() -> absl::StatusOr<Executable> {
    MESHLOOM_ASSIGN(const Hardware hardware,
                    ChooseHardwareFor(KindOf(settings.backend), ProgramOf(program).job.target));
    MESHLOOM_ASSIGN(CompiledProgram suited, ForTarget(program, hardware.target));
    const Program& inner = ProgramOf(suited);
    // A program of one device has nothing to share, so each process runs it.
    const bool shared = settings.processes && inner.host.device_count > 1;
    const std::shared_ptr<Cluster> cluster =
        shared ? Internals::Of(*settings.processes)->cluster : nullptr;
    if (shared && Internals::Of(*settings.processes)->forks != ForkCount())
      return Inherited("a process group");
    if (cluster != nullptr && cluster->size() > inner.host.device_count) {
      return BadInput("the group has ", cluster->size(),
                      " processes, but the program has devices for only ", inner.host.device_count);
    }
    ExecutorOptions options = {.load = {.replay_graphs = settings.cuda_graphs,
                                        .timeout_seconds = settings.timeout_seconds,
                                        .cluster = cluster},
                               .custom_calls = RegisteredCalls(hardware.backend)};
    MESHLOOM_TRY(CheckRunnable(inner, hardware.backend, options.custom_calls, cluster.get()));
    if (hardware.backend == BackendKind::kCuda && inner.code.empty()) {
      return absl::UnavailableError("the program has no cubins, and NVRTC is not available");
    }
    MESHLOOM_ASSIGN(std::shared_ptr<Backend> backend,
                    SharedBackend(hardware.backend, inner.host.device_count, cluster.get()));
    MESHLOOM_ASSIGN(std::unique_ptr<Executor> executor,
                    Executor::Load(*backend, inner.host, inner.code, std::move(options)));
    return Internals::Make<Executable>(std::move(suited), hardware.backend, std::move(backend),
                                       OwnedByThisProcess<Executor>(std::move(executor)), cluster);
  });
}

const CompiledProgram& Executable::program() const { return state_->program; }

std::string Executable::BackendDescription() const { return state_->backend->Description(); }

bool Executable::usable() const {
  return state_->forks == ForkCount() && !state_->executor->failed();
}

std::vector<std::string> Executable::Fallbacks() const {
  return usable() ? NoticesOf(WarningsOf(state_->executor->Fallbacks()))
                  : std::vector<std::string>();
}

void Executable::Cancel() const {
  if (usable()) state_->executor->Fail(absl::CancelledError("the run was cancelled"));
}

absl::StatusOr<ShardedArray> Executable::Place(int64_t argument, const Array& array) const {
  return Guarded([&]() -> absl::StatusOr<ShardedArray> {
    MESHLOOM_TRY(state_->CheckNotInherited());
    const std::vector<ArraySpec>& specs = ProgramOf(program()).host.signature.arguments;
    if (static_cast<size_t>(argument) >= specs.size()) {
      return BadInput("the program has no argument ", argument);
    }
    MESHLOOM_ASSIGN(DeviceArray shards,
                    state_->executor->Upload(Internals::Of(array)->value, specs[argument]));
    return Internals::Make<ShardedArray>(state_->backend, specs[argument], std::move(shards),
                                         state_->cluster, program().device_count());
  });
}

absl::StatusOr<std::vector<ShardedArray>> Executable::Run(
    absl::Span<ShardedArray* const> arguments) const {
  return Guarded([&]() -> absl::StatusOr<std::vector<ShardedArray>> {
    MESHLOOM_TRY(state_->CheckNotInherited());
    const HostProgram& host = ProgramOf(program()).host;
    MESHLOOM_TRY(CheckArgumentCount(host, arguments.size()));
    std::vector<DeviceArray> inputs(arguments.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      MESHLOOM_ASSIGN(inputs[i], ShardsFor(*this, i, arguments[i]));
    }
    // What the devices do not get to is given back.
    Dims taken;
    const absl::Cleanup give_back = [&] {
      const std::lock_guard lock(holdings);
      for (const int64_t i : taken) Internals::Of(*arguments[i])->shards = std::move(inputs[i]);
    };
    for (const Donation& donation : host.donations) {
      const int64_t i = donation.argument;
      if (inputs[i] != HeldBy(arguments[i])) continue;
      if (TakeMemory(*arguments[i], inputs[i])) {
        taken.push_back(i);
      } else {
        MESHLOOM_ASSIGN(inputs[i], CopyFor(*this, i, *arguments[i]));
      }
    }
    const std::vector<ArraySpec>& specs = host.signature.results;
    std::vector<DeviceArray> outputs(specs.size());
    MESHLOOM_TRY(state_->executor->Run(absl::MakeSpan(inputs), absl::MakeSpan(outputs)));

    std::vector<ShardedArray> results;
    for (size_t i = 0; i < specs.size(); ++i) {
      results.push_back(Internals::Make<ShardedArray>(
          state_->backend, specs[i], std::move(outputs[i]), state_->cluster, host.device_count));
    }
    return results;
  });
}

absl::StatusOr<std::vector<Array>> Executable::Run(absl::Span<const Array> arguments) const {
  return Guarded([&]() -> absl::StatusOr<std::vector<Array>> {
    MESHLOOM_TRY(CheckArgumentCount(ProgramOf(program()).host, arguments.size()));
    std::vector<ShardedArray> placed;
    std::vector<ShardedArray*> pointers;
    placed.reserve(arguments.size());
    for (const Array& argument : arguments) {
      MESHLOOM_ASSIGN(ShardedArray array, Place(placed.size(), argument));
      pointers.push_back(&placed.emplace_back(std::move(array)));
    }
    MESHLOOM_ASSIGN(const std::vector<ShardedArray> sharded, Run(pointers));
    std::vector<Array> results;
    for (const ShardedArray& result : sharded) {
      MESHLOOM_ASSIGN(Array whole, result.ToHost());
      results.push_back(std::move(whole));
    }
    return results;
  });
}

}  // namespace meshloom
