#include <string>

#include <unistd.h>

#include "backend_gpu/cuda_backend.h"
#include "driver/json_reports.h"
#include "driver/plan/plan_search.h"
#include "driver/stopwatch.h"
#include "driver/units.h"
#include "ir/text/printer.h"
#include "runtime/files.h"
#include "runtime/host/printer.h"
#include "tools/commands.h"
#include "tools/console.h"
#include "tools/subject.h"
#include "tools/summaries.h"

namespace meshloom {
namespace {

absl::Status EmitGraph(const Subject& subject, Emit emit) {
  MESHLOOM_ASSIGN(const PlannedGraph planned, BuildPlannedGraph(subject.job(), subject.hooks()));
  const Graph& graph = planned.graph;
  PrintWarnings(graph.remarks);
  return PrintOut(emit == Emit::kGraph ? Print(*graph.module) : SignatureTable(*graph.module));
}

absl::StatusOr<std::string> EmittedText(const Program& program, Emit emit) {
  if (emit == Emit::kHost) return Print(program.host);
  if (emit == Emit::kCuda) return CudaSource(program.host, program.job.target);
  std::string ptx;
  for (const CodeObject& code : program.code) {
    if (emit == Emit::kPtx) ptx += code.portable;
  }
  return ptx;
}

std::string Summary(const Program& program, double seconds) {
  const Target& target = program.job.target;
  const std::string code =
      program.code.empty() ? "" : absl::StrCat(", with sm_", target.compute_capability, " cubins");
  return Row("target", absl::StrCat(Counted(program.host.device_count, "device"), " of ",
                                    target.name, code)) +
         CountRows(program) + Row("compile", SecondsText(seconds));
}

}  // namespace

absl::StatusOr<ExitCode> CompileCommand(const Flags& flags) {
  const Stopwatch stopwatch;
  MESHLOOM_ASSIGN(Subject subject, Subject::Open(flags));
  if ((flags.emit == Emit::kCuda || flags.emit == Emit::kPtx) && !subject.job().target.is_cuda()) {
    return BadInput("that --emit needs a GPU target, such as --target=h100");
  }
  const bool writes_files = !flags.output.empty() || !flags.stats.empty();
  if (flags.emit == Emit::kSignature || flags.emit == Emit::kGraph) {
    MESHLOOM_TRY(EmitGraph(subject, flags.emit));
    if (!writes_files) return ExitCode::kSuccess;
  }

  const bool with_code =
      flags.emit == Emit::kNone || flags.emit == Emit::kPtx || !flags.output.empty();
  MESHLOOM_ASSIGN(const Program program, subject.Compile(with_code));
  const double seconds = stopwatch.Seconds();
  if (!flags.output.empty()) MESHLOOM_TRY(SaveProgram(program, flags.output));
  if (!flags.stats.empty()) {
    MESHLOOM_TRY(WriteFile(flags.stats, {StatisticsJson(program, {.compile_seconds = seconds})}));
  }
  MESHLOOM_ASSIGN(const std::string text, EmittedText(program, flags.emit));
  // A script that asked for files gets no chatter.
  const bool summarize = flags.emit == Emit::kNone && flags.stats != "-" &&
                         (!writes_files || isatty(STDOUT_FILENO) != 0);
  MESHLOOM_TRY(PrintOut(summarize ? Summary(program, seconds) : text));
  return ExitCode::kSuccess;
}

}  // namespace meshloom
