#include <string>

#include "driver/explain/graphviz.h"
#include "ir/text/printer.h"
#include "tools/commands.h"
#include "tools/console.h"
#include "tools/subject.h"

namespace meshloom {

absl::StatusOr<ExitCode> OptCommand(const Flags& flags) {
  std::string text;
  if (flags.list_passes) {
    for (const Pass& pass : AllPasses()) absl::StrAppend(&text, pass.name, "\n");
  } else {
    MESHLOOM_ASSIGN(const Passes passes, PassesNamed(flags.passes));
    MESHLOOM_ASSIGN(const Subject subject, Subject::Open(flags));
    MESHLOOM_ASSIGN(const Graph graph, subject.BuildGraph(passes));
    text = flags.emit == Emit::kDot ? Graphviz(*graph.module) : Print(*graph.module);
  }
  MESHLOOM_TRY(PrintOut(text));
  return ExitCode::kSuccess;
}

}  // namespace meshloom
