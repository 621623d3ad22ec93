#include "passes/dce.h"

namespace meshloom {

absl::StatusOr<bool> RemoveDeadCode(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.PostOrder()) {
    changed |= RemoveDeadInstructions(*computation);
  }
  changed |= module.RemoveUnreachableComputations();
  return changed;
}

}  // namespace meshloom
