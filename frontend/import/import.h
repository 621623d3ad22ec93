#pragma once

#include <cstdint>
#include <memory>

#include "frontend/mlir/program.h"
#include "ir/graph.h"

namespace meshloom::mlir {

// The verified graph of the function `main`. It has the form that XLA's HLO for the same module
// parses to, shardings included, so that the passes need know only one.
absl::StatusOr<std::unique_ptr<Module>> Import(const Program& program, int64_t platform_index);

}  // namespace meshloom::mlir
