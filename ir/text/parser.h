#pragma once

#include <memory>

#include "ir/graph.h"

namespace meshloom {

// Parses and verifies HLO text. Layouts are dropped, once each bitcast is rewritten by them.
absl::StatusOr<std::unique_ptr<Module>> ParseModule(SourceText source);

}  // namespace meshloom
