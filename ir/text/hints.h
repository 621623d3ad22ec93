#pragma once

#include "ir/graph.h"

namespace meshloom::text {

// Moves the attributes that are hints into `hints`.
absl::Status TakeHints(FrontendAttributes& attributes, Hints& hints);

// The inverse.
FrontendAttributes WithHints(FrontendAttributes attributes, const Hints& hints);

}  // namespace meshloom::text
