#include <optional>
#include <utility>

#include "api/dtypes.h"
#include "api/internals.h"
#include "driver/explain/reports.h"
#include "driver/hardware.h"
#include "driver/json_reports.h"
#include "driver/options.h"
#include "driver/saved/build_identity.h"
#include "driver/saved/saved_program.h"
#include "driver/stopwatch.h"
#include "frontend/read_module.h"
#include "ir/limits.h"
#include "runtime/host/printer.h"
#include "spmd/axes.h"

namespace meshloom {
namespace {

std::vector<ArrayInfo> Describe(absl::Span<const ArraySpec> specs) {
  std::vector<ArrayInfo> infos;
  for (const ArraySpec& spec : specs) infos.push_back(InfoOf(spec));
  return infos;
}

absl::StatusOr<Target> TargetNamed(const std::string& name) {
  if (!name.empty()) return LoadTarget(name);
  MESHLOOM_ASSIGN(Hardware hardware, ChooseHardware(BackendKind::kAuto, std::nullopt));
  return std::move(hardware.target);
}

}  // namespace

std::string Version() { return kRelease; }

absl::StatusOr<bool> IsCudaTarget(const std::string& target) {
  return Guarded([&]() -> absl::StatusOr<bool> {
    MESHLOOM_ASSIGN(const Target loaded, TargetNamed(target));
    return loaded.is_cuda();
  });
}

ArrayInfo InfoOf(const ArraySpec& spec) {
  ArrayInfo info = {spec.name, PublicType(spec.shape.type()), spec.shape.dims(),
                    spec.sharding ? ShardingText(*spec.sharding) : "replicated"};
  info.on_host = spec.space == MemorySpace::kHost;
  info.axes.resize(info.dims.size());
  for (size_t d = 0; spec.sharding != nullptr && d < info.dims.size(); ++d) {
    for (const AxisRef& axis : spec.sharding->dims[d].axes) {
      info.axes[d].push_back(AxesText(*spec.sharding->mesh, {axis}));
    }
  }
  return info;
}

absl::StatusOr<CompileJob> JobOf(const HloModule& module, const CompileSettings& settings) {
  CompileJob job = {.module = Internals::Of(module)->module};
  MESHLOOM_ASSIGN(job.target, TargetNamed(settings.target));
  CopyOptions(settings, job.options);
  MESHLOOM_TRY(CheckOptions(job.options));
  return job;
}

std::vector<std::string> NoticesOf(const Remarks& remarks) {
  std::vector<std::string> notices;
  for (const Remark& remark : remarks) {
    const bool warns = remark.kind == Remark::Kind::kWarning;
    if (!warns && remark.kind != Remark::Kind::kNote) continue;
    notices.push_back(
        absl::StrCat(PlaceOf(remark), warns ? ": warning: " : ": note: ", remark.message));
  }
  return notices;
}

absl::StatusOr<CompiledProgram> Publish(Program program, double compile_seconds,
                                        std::vector<std::string> notices) {
  const Stopwatch stopwatch;
  const absl::Status code = CompileKernels(program);
  if (!code.ok() && !absl::IsUnavailable(code)) return code;
  if (!code.ok()) notices.push_back(absl::StrCat("the program has no cubins: ", code.message()));
  std::ranges::move(NoticesOf(program.remarks), std::back_inserter(notices));
  std::vector<ArrayInfo> arguments = Describe(program.host.signature.arguments);
  std::vector<ArrayInfo> results = Describe(program.host.signature.results);
  return Internals::Make<CompiledProgram>(std::move(program), compile_seconds + stopwatch.Seconds(),
                                          std::move(arguments), std::move(results),
                                          std::move(notices));
}

absl::Status CompileSettings::Set(const std::string& name, const std::string& value) {
  CompileOptions options;
  CopyOptions(*this, options);
  MESHLOOM_TRY(SetOption(options, name, value));
  CopyOptions(options, *this);
  return absl::OkStatus();
}

std::vector<std::string> CompileSettings::Names() {
  std::vector<std::string> names;
  for (const OptionInfo& row : AllOptions()) names.emplace_back(row.name);
  return names;
}

absl::StatusOr<HloModule> HloModule::Parse(std::string text, std::string name) {
  return Guarded([&]() -> absl::StatusOr<HloModule> {
    SourceText source = {std::move(name), std::move(text)};
    MESHLOOM_ASSIGN(std::unique_ptr<Module> parsed, ReadModule(source));
    return Internals::Make<HloModule>(SourceModule(std::move(source), std::move(parsed)));
  });
}

absl::StatusOr<HloModule> HloModule::Read(const std::string& path) {
  return Guarded([&]() -> absl::StatusOr<HloModule> {
    MESHLOOM_ASSIGN(const SavedProgram file, ReadModuleOrProgram(path));
    return Parse(file.job.module.source().text, file.job.module.source().path);
  });
}

const std::string& HloModule::text() const { return state_->module.source().text; }

absl::StatusOr<CompiledProgram> CompiledProgram::Compile(const HloModule& module,
                                                         const CompileSettings& settings) {
  return Guarded([&]() -> absl::StatusOr<CompiledProgram> {
    const Stopwatch stopwatch;
    MESHLOOM_ASSIGN(CompileJob job, JobOf(module, settings));
    MESHLOOM_ASSIGN(Program program, meshloom::Compile(std::move(job)));
    return Publish(std::move(program), stopwatch.Seconds(), {});
  });
}

absl::StatusOr<CompiledProgram> CompiledProgram::Read(const std::string& path) {
  return Guarded([&]() -> absl::StatusOr<CompiledProgram> {
    const Stopwatch stopwatch;
    MESHLOOM_ASSIGN(SavedProgram saved, ReadModuleOrProgram(path));
    if (saved.release.empty()) return BadInput(path, " is not a saved program");
    std::vector<std::string> notices(1);
    std::optional<Program> program = TakeIfCurrent(saved, saved.job, notices[0]);
    if (program) return Publish(*std::move(program), stopwatch.Seconds(), {});
    MESHLOOM_ASSIGN(program, meshloom::Compile(std::move(saved.job)));
    return Publish(*std::move(program), stopwatch.Seconds(), std::move(notices));
  });
}

absl::Status CompiledProgram::Save(const std::string& path) const {
  return Guarded([&] { return SaveProgram(state_->program, path); });
}

int64_t CompiledProgram::device_count() const { return state_->program.host.device_count; }
const std::vector<ArrayInfo>& CompiledProgram::arguments() const { return state_->arguments; }
const std::vector<ArrayInfo>& CompiledProgram::results() const { return state_->results; }
const std::vector<std::string>& CompiledProgram::notices() const { return state_->notices; }
std::string CompiledProgram::HostProgramText() const { return Print(state_->program.host); }

absl::StatusOr<std::string> CompiledProgram::Explain(Format format) const {
  return Guarded([&]() -> absl::StatusOr<std::string> {
    const Explanation explanation = meshloom::Explain(state_->program);
    if (format == Format::kHtml) return ExplanationHtml(explanation);
    return format == Format::kJson ? ExplanationJson(explanation) : ExplanationText(explanation);
  });
}

std::string CompiledProgram::StatisticsJson() const {
  return meshloom::StatisticsJson(state_->program, {.compile_seconds = state_->compile_seconds});
}

}  // namespace meshloom
