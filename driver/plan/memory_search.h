#pragma once

// Finds a plan that fits, by taking again and again the step that saves most for its time.
//
// The steps that are taken do not depend on the limit; only where they stop does. That is why a
// tighter limit never raises the peak.

#include "driver/plan/planner.h"

namespace meshloom::planning {

// The fastest plan that was met within `allowed` bytes, or else the smallest.
absl::StatusOr<Evaluation> FitIntoMemory(const Planner& planner, Evaluation fastest,
                                         int64_t allowed);

}  // namespace meshloom::planning
