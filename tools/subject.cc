#include "tools/subject.h"

#include <string>
#include <utility>

#include "driver/gpu_target.h"
#include "driver/options.h"
#include "driver/saved/program_cache.h"
#include "runtime/cluster/cluster.h"
#include "tools/console.h"
#include "tools/outputs.h"
#include "tools/progress.h"

namespace meshloom {

absl::StatusOr<Subject> Subject::Open(const Flags& flags) {
  MESHLOOM_TRY(CheckOutputs(flags));
  MESHLOOM_ASSIGN(SavedProgram saved, ReadModuleOrProgram(flags.module));
  Subject subject(flags, std::move(saved));
  MESHLOOM_TRY(subject.Configure());
  return subject;
}

absl::Status Subject::Configure() {
  MESHLOOM_ASSIGN(hardware_, PickHardware());
  if (const Cluster* cluster = flags_.load.cluster.get();
      cluster != nullptr && flags_.target.empty() && saved_.release.empty()) {
    // Between processes a transfer is no copy by the cores, so computing can hide it. Nor is it one
    // by a GPU's copy engines.
    if (!hardware_.target.is_cuda()) {
      hardware_.target.devices_per_node = 1;
    } else if (cluster->size() > 1) {
      hardware_.target.devices_per_process = 1;
    }
  }
  if (hardware_.target.estimated && flags_.command != Command::kExplain) {
    PrintNotice(kEstimatedTarget);
  }
  job_ = {saved_.job.module, hardware_.target, saved_.job.options};
  for (const auto& [name, text] : flags_.options) MESHLOOM_TRY(SetOption(job_.options, name, text));
  if (!flags_.dump_dir.empty()) {
    MESHLOOM_ASSIGN(hooks_, DumpingTo(flags_.dump_dir));
  }
  return absl::OkStatus();
}

absl::StatusOr<Hardware> Subject::PickHardware() const {
  const bool runs = flags_.command == Command::kRun;
  const bool is_saved = !saved_.release.empty();
  if (!flags_.target.empty()) {
    MESHLOOM_ASSIGN(const Target target, LoadTarget(flags_.target));
    return runs ? ChooseHardware(flags_.backend, target) : Hardware{.target = target};
  }
  if (!is_saved) return ChooseHardware(flags_.backend, std::nullopt);
  return runs ? ChooseHardwareFor(flags_.backend, saved_.job.target)
              : Hardware{.target = saved_.job.target};
}

absl::StatusOr<Graph> Subject::BuildGraph(const Passes& passes) const {
  MESHLOOM_ASSIGN(Graph graph, WithProgress("compiling", [&] {
                    return meshloom::BuildGraph(job_, passes, hooks_);
                  }));
  PrintWarnings(graph.remarks);
  return graph;
}

std::optional<Program> Subject::FindCompiled() {
  if (!flags_.dump_dir.empty()) return std::nullopt;
  std::string notice;
  if (std::optional<Program> program = TakeIfCurrent(saved_, job_, notice)) return program;
  if (!notice.empty()) PrintNotice(notice);
  return flags_.cache_dir.empty() ? std::nullopt : FindCached(flags_.cache_dir, job_);
}

absl::StatusOr<Program> Subject::Compile(bool with_code) {
  std::optional<Program> program = FindCompiled();
  bool changed = !program;
  if (!program) {
    MESHLOOM_ASSIGN(program,
                    WithProgress("compiling", [&] { return CompileWhetherItFits(job_, hooks_); }));
  }
  if (const absl::Status fits = CheckMemoryLimit(*program); !fits.ok()) {
    if (flags_.command != Command::kExplain) return fits;
    changed = false;  // The cache holds only programs that may run.
  }
  if (flags_.command != Command::kExplain) PrintWarnings(program->remarks);  // Its report has them.
  if (with_code && program->code.empty()) {
    const absl::Status status =
        WithProgress("compiling kernels", [&] { return CompileKernels(*program); });
    const bool can_do_without = flags_.command != Command::kRun && flags_.emit != Emit::kPtx;
    if (!status.ok() && !(absl::IsUnavailable(status) && can_do_without)) return status;
    if (!status.ok()) {
      PrintNotice(absl::StrCat("the kernels will be compiled when the program first runs, since ",
                               status.message()));
    }
    changed |= !program->code.empty();
  }
  if (changed && !flags_.cache_dir.empty()) {
    const absl::Status stored = StoreCached(flags_.cache_dir, *program);
    if (!stored.ok()) PrintNotice(absl::StrCat("the program is not cached: ", stored.message()));
  }
  return *std::move(program);
}

}  // namespace meshloom
