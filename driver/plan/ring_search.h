#pragma once

#include "driver/plan/planner.h"

namespace meshloom::planning {

// The fastest of a few choices of collective matmuls, whatever memory it takes.
absl::StatusOr<Evaluation> FastestRings(const Planner& planner);

// Has `plain` give `reason` for lacking each ring that the remarks of another plan tell of.
void ExplainNoRings(Evaluation& plain, Remarks other, Remark::Kind kind, const std::string& reason);

}  // namespace meshloom::planning
