#pragma once

#include <string>

#include "frontend/mlir/program.h"

namespace meshloom::mlir {

// In MLIR's syntax, which is how a custom call's handler gets a dictionary in HLO too.
absl::StatusOr<std::string> Print(const Attribute& attribute);

}  // namespace meshloom::mlir
