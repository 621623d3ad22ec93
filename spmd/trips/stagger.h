#pragma once

#include <cstdint>

#include "spmd/trips/phases.h"

namespace meshloom::trips {

// Replaces the loop by one whose trips run each phase of a different trip of the old one. What is
// left over at either end becomes straight-line code, so every op runs as often as before.
//
// With a `stride` of 2 each new trip does that twice. A carried array then alternates between two
// places, and one can be in transfer while the other is in use.
absl::Status Stagger(const Body& body, const Phases& phases, int64_t stride);

}  // namespace meshloom::trips
