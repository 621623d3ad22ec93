#include "codegen/codegen.h"

#include "codegen/compact.h"
#include "codegen/lowering/lower.h"
#include "codegen/schedule/schedule.h"

namespace meshloom {

absl::StatusOr<HostProgram> GenerateProgram(const Module& module, PassContext& context) {
  MESHLOOM_ASSIGN(HostProgram program, Lower(module, context));
  Schedule(program, context);
  Compact(program);
  program.windowed_loops = module.windowed_dots.size();
  return program;
}

}  // namespace meshloom
