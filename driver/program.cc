#include "driver/program.h"

#include <utility>

#include <absl/strings/str_format.h>

#include "backend_gpu/cuda_backend.h"
#include "driver/plan/plan_search.h"
#include "driver/units.h"
#include "ir/analysis/donations.h"
#include "ir/text/printer.h"
#include "runtime/files.h"
#include "runtime/host/statistics.h"
#include "runtime/verifier/verifier.h"

namespace meshloom {
namespace {

std::string MemoryNeeded(const Statistics& counts) {
  return absl::StrCat(
      "each device needs ", counts.memory_bytes(), " bytes (", BytesText(counts.argument_bytes),
      " of arguments, ", BytesText(counts.result_bytes), " of results, ",
      BytesText(counts.temp_bytes + counts.constant_bytes), " of temporaries and constants",
      counts.workspace_bytes > 0
          ? absl::StrCat(", ", BytesText(counts.workspace_bytes), " of workspace")
          : "",
      ")");
}

void WarnIfTooLarge(Program& program) {
  const Statistics counts = CountStatistics(program.host);
  const int64_t allowed = MemoryAllowed(program);
  if (counts.memory_bytes() <= allowed) return;
  const std::string bound = allowed == program.job.options.memory_limit
                                ? "the memory limit is "
                                : absl::StrCat(program.job.target.name, " has ");
  program.remarks.push_back(
      {.kind = Remark::Kind::kWarning,
       .pass = "memory",
       .message = absl::StrCat(MemoryNeeded(counts), ", but ", bound, BytesText(allowed))});
}

}  // namespace

absl::StatusOr<Graph> BuildGraph(const CompileJob& job, const Passes& passes,
                                 const PassHooks& hooks) {
  Graph graph;
  MESHLOOM_ASSIGN(graph.module, job.module.NewGraph());
  PassContext context = {job.target, job.options, graph.remarks};
  MESHLOOM_TRY(RunPasses(passes, *graph.module, context, hooks));
  return graph;
}

absl::StatusOr<Program> CompileWhetherItFits(CompileJob job, const PassHooks& hooks) {
  MESHLOOM_ASSIGN(PlannedGraph planned, BuildPlannedGraph(job, hooks));
  Program program = {.job = std::move(job),
                     .host = std::move(planned.host),
                     .feedback = Feedback(*planned.graph.module),
                     .remarks = std::move(planned.graph.remarks)};
  MESHLOOM_TRY(Verify(program.host, program.remarks));
  WarnIfTooLarge(program);
  return program;
}

absl::StatusOr<Program> Compile(CompileJob job, const PassHooks& hooks) {
  MESHLOOM_ASSIGN(Program program, CompileWhetherItFits(std::move(job), hooks));
  MESHLOOM_TRY(CheckMemoryLimit(program));
  return program;
}

absl::Status CheckMemoryLimit(const Program& program) {
  const std::optional<int64_t> limit = program.job.options.memory_limit;
  if (!limit) return absl::OkStatus();
  const Statistics counts = CountStatistics(program.host);
  if (counts.memory_bytes() <= *limit) return absl::OkStatus();
  return BadInput(MemoryNeeded(counts), ", which is above the memory limit of ", BytesText(*limit));
}

int64_t MemoryAllowed(const CompileJob& job, int64_t device_count) {
  const Target& target = job.target;
  const int64_t sharers =
      target.is_cuda() ? 1 : std::min<int64_t>(device_count, target.devices_per_node);
  return std::min(target.memory_bytes / sharers, job.options.memory_limit.value_or(INT64_MAX));
}

absl::Status CompileKernels(Program& program) {
  if (!program.job.target.is_cuda() || !program.code.empty()) return absl::OkStatus();
  const absl::StatusOr<std::unique_ptr<KernelCompiler>> compiler =
      MakeCudaCompiler(program.job.target);
  if (!compiler.ok()) return absl::UnavailableError(compiler.status().message());
  MESHLOOM_ASSIGN(program.code, (*compiler)->Compile(program.host));
  return absl::OkStatus();
}

std::string PlaceOf(const Remark& remark) {
  const Origin* origin = remark.origin.get();
  if (origin == nullptr || origin->source == nullptr) return "meshloom";
  return PlaceOf(*origin);
}

absl::StatusOr<PassHooks> DumpingTo(const std::string& folder) {
  MESHLOOM_TRY(CreateFolder(folder));
  return PassHooks{.before_verifying = [folder, count = std::make_shared<int>(0)](
                                           const Pass& pass, const Module& module) {
    return WriteFile(absl::StrFormat("%s/%03d-%s.hlo", folder, ++*count, pass.name),
                     {Print(module)});
  }};
}

}  // namespace meshloom
