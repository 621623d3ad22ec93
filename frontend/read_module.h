#pragma once

#include <memory>

#include "ir/graph.h"

namespace meshloom {

// Reads and verifies HLO text, StableHLO text, StableHLO bytecode or a serialized `jax.export`. The
// content says which it is.
absl::StatusOr<std::unique_ptr<Module>> ReadModule(SourceText source);

}  // namespace meshloom
