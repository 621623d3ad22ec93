#include <optional>
#include <string>
#include <vector>

#include "driver/explain/reports.h"
#include "driver/explain/requirements.h"
#include "driver/explain/unrolled.h"
#include "driver/json_reports.h"
#include "runtime/files.h"
#include "tools/commands.h"
#include "tools/console.h"
#include "tools/progress.h"
#include "tools/subject.h"

namespace meshloom {
namespace {

absl::Status WriteExplanationFiles(const Flags& flags, const Explanation& explanation) {
  if (!flags.html.empty()) {
    const absl::StatusOr<std::string> page =
        WithProgress("drawing the page", [&] { return ExplanationHtml(explanation); });
    MESHLOOM_TRY(page.status());
    MESHLOOM_TRY(WriteFile(flags.html, {*page}));
  }
  if (flags.trace.empty()) return absl::OkStatus();
  const HostProgram& host = explanation.program.host;
  const DeviceTimings timings = {.steps = Unroll(host, explanation.timeline).timings};
  return WriteFile(flags.trace, {TraceJson(host, {timings})});
}

}  // namespace

absl::StatusOr<ExitCode> ExplainCommand(const Flags& flags) {
  std::vector<Requirement> requirements;
  for (const std::string& text : flags.requirements) {
    MESHLOOM_ASSIGN(requirements.emplace_back(), ParseRequirement(text));
  }
  const int piped = (flags.json == "-") + (flags.html == "-") + (flags.trace == "-");
  if (piped > 1) return BadInput("only one of --json, --html and --trace can use standard output");

  MESHLOOM_ASSIGN(Subject subject, Subject::Open(flags));
  MESHLOOM_ASSIGN(const Program program, subject.Compile(/*with_code=*/false));
  const Explanation explanation = Explain(program);
  MESHLOOM_TRY(WriteExplanationFiles(flags, explanation));
  if (!flags.json.empty()) MESHLOOM_TRY(WriteFile(flags.json, {ExplanationJson(explanation)}));
  if (piped == 0) MESHLOOM_TRY(PrintOut(ExplanationText(explanation, flags.all_rows)));

  ExitCode code = ExitCode::kSuccess;
  for (const Requirement& requirement : requirements) {
    if (const std::optional<std::string> violation = Violation(requirement, explanation)) {
      PrintAside("\n" + *violation);
      code = ExitCode::kComparisonFailed;
    }
  }
  MESHLOOM_TRY(CheckMemoryLimit(program));
  return code;
}

}  // namespace meshloom
