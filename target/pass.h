#pragma once

// What every pass is given.

#include "ir/graph.h"
#include "ir/remarks.h"
#include "target/plan.h"
#include "target/target.h"

namespace meshloom {

struct PassContext {
  const Target& target;
  const CompileOptions& options;
  Remarks& remarks;
  Plan plan = {options.collective_matmul};
};

// Returns whether any instruction changed, so that the module needs verifying.
using PassFunction = absl::StatusOr<bool>(Module& module, PassContext& context);

}  // namespace meshloom
