#pragma once

// The forms of an explanation. docs/explain.md describes them.

#include <string>

#include "driver/explain/explanation.h"

namespace meshloom {

// Unless `all_rows`, it leaves out what costs little.
std::string ExplanationText(const Explanation& explanation, bool all_rows = false);
std::string ExplanationJson(const Explanation& explanation);
// One page that needs no network. For comparison it compiles the program again, without
// collective matmuls.
absl::StatusOr<std::string> ExplanationHtml(const Explanation& explanation);

}  // namespace meshloom
