#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include <meshloom/cache.h>

#include "api/internals.h"
#include "driver/saved/program_cache.h"
#include "driver/saved/program_codec.h"
#include "driver/saved/saved_program.h"
#include "driver/stopwatch.h"

namespace meshloom {

class ExecutableCache::State {
 public:
  State(std::string directory, size_t capacity)
      : directory_(std::move(directory)), capacity_(std::max<size_t>(capacity, 1)) {}

  absl::StatusOr<Executable> Get(CompileJob job, const LoadSettings& load) {
    const std::shared_ptr<Entry> entry = Find(LoadKey(load) + JobKey(job));
    const std::lock_guard lock(entry->mutex);
    if (!entry->executable) {
      MESHLOOM_ASSIGN(const CompiledProgram program, ReadOrCompile(std::move(job)));
      MESHLOOM_ASSIGN(entry->executable, Executable::Load(program, load));
      return *entry->executable;
    }
    ++memory_hits_;
    MESHLOOM_ASSIGN(const CompiledProgram program,
                    NamedAs(entry->executable->program(), job.module.source().path));
    if (!entry->executable->usable() ||
        Internals::Of(program) != Internals::Of(entry->executable->program())) {
      MESHLOOM_ASSIGN(entry->executable, Executable::Load(program, load));
    }
    return *entry->executable;
  }

  Counts counts() const { return {compilations_, disk_hits_, memory_hits_}; }

 private:
  struct Entry {
    std::mutex mutex;  // Held while it compiles, so that only callers of this key wait.
    std::optional<Executable> executable;
    uint64_t last_use = 0;
  };

  // The binding fails to compile when a setting is added, until it is part of the key.
  static std::string LoadKey(const LoadSettings& load) {
    const auto& [backend, cuda_graphs, timeout_seconds, processes] = load;
    const void* cluster = processes ? Internals::Of(*processes)->cluster.get() : nullptr;
    return absl::StrCat(static_cast<int>(backend), cuda_graphs, ",", timeout_seconds, ",",
                        absl::Hex(cluster), ",");
  }

  static absl::StatusOr<CompiledProgram> NamedAs(const CompiledProgram& program,
                                                 const std::string& name) {
    const auto& state = *Internals::Of(program);
    if (state.program.job.module.source().path == name) return program;
    MESHLOOM_ASSIGN(Program renamed, Renamed(state.program, name));
    return Publish(std::move(renamed), state.compile_seconds, {});
  }

  std::shared_ptr<Entry> Find(std::string key) {
    std::shared_ptr<Entry> evicted;  // Unloaded once the lock is released.
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Entry>& entry = entries_[std::move(key)];
    if (entry == nullptr) entry = std::make_shared<Entry>();
    entry->last_use = ++clock_;
    if (entries_.size() > capacity_) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& each) { return each.second->last_use; });
      evicted = std::move(oldest->second);
      entries_.erase(oldest);
    }
    return entry;
  }

  absl::StatusOr<CompiledProgram> ReadOrCompile(CompileJob job) {
    const Stopwatch stopwatch;
    std::optional<Program> program =
        directory_.empty() ? std::nullopt : FindCached(directory_, job);
    if (program) {
      ++disk_hits_;
      return Publish(*std::move(program), stopwatch.Seconds(), {});
    }
    ++compilations_;
    MESHLOOM_ASSIGN(program, Compile(std::move(job)));
    std::vector<std::string> notices;
    if (!directory_.empty() && CompileKernels(*program).ok()) {
      const absl::Status stored = StoreCached(directory_, *program);
      if (!stored.ok()) notices.push_back(absl::StrCat("not cached: ", stored.message()));
    }
    return Publish(*std::move(program), stopwatch.Seconds(), std::move(notices));
  }

  const std::string directory_;
  const size_t capacity_;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  uint64_t clock_ = 0;

  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> disk_hits_ = 0;
  std::atomic<int64_t> memory_hits_ = 0;
};

ExecutableCache::ExecutableCache(std::string directory, size_t capacity)
    : state_(std::make_unique<State>(std::move(directory), capacity)) {}

ExecutableCache::~ExecutableCache() = default;

absl::StatusOr<Executable> ExecutableCache::Get(const HloModule& module,
                                                const CompileSettings& settings,
                                                const LoadSettings& load) {
  return Guarded([&]() -> absl::StatusOr<Executable> {
    MESHLOOM_ASSIGN(CompileJob job, JobOf(module, settings));
    // Compiles once, for the hardware that it will be loaded on.
    MESHLOOM_ASSIGN(Hardware hardware, ChooseHardwareFor(KindOf(load.backend), job.target));
    job.target = std::move(hardware.target);
    return state_->Get(std::move(job), load);
  });
}

ExecutableCache::Counts ExecutableCache::counts() const { return state_->counts(); }

}  // namespace meshloom
