#pragma once

// What the public handles hold.

#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include <meshloom/meshloom.h>

#include "api/forks.h"
#include "driver/hardware.h"
#include "driver/program.h"
#include "ir/guarded.h"
#include "runtime/executor.h"

namespace meshloom {

struct Array::State {
  Literal value;
};

struct HloModule::State {
  SourceModule module;
};

struct CompiledProgram::State {
  Program program;
  double compile_seconds = 0;
  std::vector<ArrayInfo> arguments;
  std::vector<ArrayInfo> results;
  std::vector<std::string> notices;
};

struct ProcessGroup::State {
  std::shared_ptr<Cluster> cluster;
  uint64_t forks = ForkCount();
};

struct Executable::State {
  CompiledProgram program;
  BackendKind kind = BackendKind::kCpu;
  std::shared_ptr<Backend> backend;  // Executables share it, so arrays can pass between them.
  std::shared_ptr<Executor> executor;
  std::shared_ptr<Cluster> cluster;
  uint64_t forks = ForkCount();

  absl::Status CheckNotInherited() const;
};

struct ShardedArray::State {
  std::shared_ptr<Backend> backend;
  ArraySpec spec;
  DeviceArray shards;  // One for each of this process's devices.
  std::shared_ptr<Cluster> cluster;
  int64_t device_count = 1;
  uint64_t forks = ForkCount();
};

// Opens and makes handles.
class Internals {
 public:
  static auto* Of(auto& handle) { return handle.state_.get(); }

  template <typename Handle>
  static Handle Make(auto&&... fields) {
    using State = typename Handle::State;
    return Handle(std::make_unique<State>(State{std::forward<decltype(fields)>(fields)...}));
  }
};

inline BackendKind KindOf(BackendChoice choice) {
  static_assert(static_cast<int>(BackendChoice::kCuda) == static_cast<int>(BackendKind::kCuda));
  return static_cast<BackendKind>(choice);
}

std::vector<std::string> NoticesOf(const Remarks& remarks);
ArrayInfo InfoOf(const ArraySpec& spec);
absl::StatusOr<CompileJob> JobOf(const HloModule& module, const CompileSettings& settings);
CallHandlers RegisteredCalls(BackendKind backend);
absl::Status CheckArgumentCount(const HostProgram& host, size_t count);

// Adds machine code if this machine can make it, and the program's warnings to `notices`.
absl::StatusOr<CompiledProgram> Publish(Program program, double compile_seconds,
                                        std::vector<std::string> notices);

}  // namespace meshloom
