#include "driver/host_program.h"

#include "backend_cpu/cpu_backend.h"
#include "backend_gpu/cuda_backend.h"
#include "codegen/codegen.h"
#include "runtime/host/statistics.h"

namespace meshloom {
namespace {

absl::StatusOr<HostProgram> GenerateWithWorkspace(const Module& module, PassContext& context) {
  MESHLOOM_ASSIGN(HostProgram program, GenerateProgram(module, context));
  const Target& target = context.target;
  program.workspace_bytes = target.is_cuda() ? CudaWorkspaceBytes(program, target)
                                             : CpuWorkspaceBytes(program, target.processors);
  return program;
}

}  // namespace

absl::StatusOr<HostProgram> BuildHostProgram(const Module& module, PassContext& context) {
  MESHLOOM_ASSIGN(HostProgram program, GenerateWithWorkspace(module, context));
  const int64_t limit = context.options.memory_limit.value_or(context.target.memory_bytes);
  const int64_t excess = CountStatistics(program).memory_bytes() - limit;
  if (excess <= 0 || excess > program.workspace_bytes) return program;

  // The scheduler may have spent on overlap what the workspace turns out to need.
  CompileOptions tighter = context.options;
  tighter.memory_limit = limit - program.workspace_bytes;
  Remarks repeated;
  PassContext again = {context.target, tighter, repeated, context.plan};
  return GenerateWithWorkspace(module, again);
}

}  // namespace meshloom
