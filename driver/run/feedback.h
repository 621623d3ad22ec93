#pragma once

// Which result replaces which argument from one step to the next.

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include "ir/graph.h"

namespace meshloom {

// `feeds` are the user's, as ARGUMENT=RESULT. Other donated arguments get the results that the
// module pairs them with in `donations`, unless more results have their shape: JAX then gives the
// memory to the first that fits, which says nothing about its meaning.
absl::StatusOr<std::vector<Donation>> ChooseFeedback(const Signature& signature,
                                                     absl::Span<const Donation> donations,
                                                     absl::Span<const std::string> feeds);

}  // namespace meshloom
