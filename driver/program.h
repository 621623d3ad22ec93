#pragma once

// From a module to a verified program.

#include <memory>
#include <string>
#include <vector>

#include "driver/pipeline.h"
#include "driver/source_module.h"
#include "runtime/backend.h"

namespace meshloom {

// Everything that a program is a function of.
struct CompileJob {
  SourceModule module;
  Target target;
  CompileOptions options;
};

struct Graph {
  std::unique_ptr<Module> module;
  Remarks remarks;
};

struct Program {
  CompileJob job;
  HostProgram host;
  std::vector<CodeObject> code;    // For CUDA, once CompileKernels has run.
  std::vector<Donation> feedback;  // See ir/analysis/donations.h.
  Remarks remarks;
};

// Runs `passes` on the job's module.
absl::StatusOr<Graph> BuildGraph(const CompileJob& job, const Passes& passes,
                                 const PassHooks& hooks = {});

// Takes the job's module to a verified host program within the memory limit.
absl::StatusOr<Program> Compile(CompileJob job, const PassHooks& hooks = {});
// The same, but a program above the limit only gets a warning, so that it can be explained.
absl::StatusOr<Program> CompileWhetherItFits(CompileJob job, const PassHooks& hooks = {});
absl::Status CheckMemoryLimit(const Program& program);

// What a device may use: its share of the target's memory, or the limit if that is less.
int64_t MemoryAllowed(const CompileJob& job, int64_t device_count);
inline int64_t MemoryAllowed(const Program& program) {
  return MemoryAllowed(program.job, program.host.device_count);
}

// Adds machine code, if the target needs some and the program has none yet. It is an Unavailable
// error if this machine lacks the compiler.
absl::Status CompileKernels(Program& program);

// "FILE:LINE:COLUMN", or "meshloom" for a remark that has no position.
std::string PlaceOf(const Remark& remark);

// Writes the graph after each pass to a numbered file in `folder`, which is created.
absl::StatusOr<PassHooks> DumpingTo(const std::string& folder);

}  // namespace meshloom
