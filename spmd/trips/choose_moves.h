#pragma once

// Which transfers of a loop should change trips, by the cost model.

#include <cstdint>

#include "spmd/trips/phases.h"
#include "target/pass.h"

namespace meshloom::trips {

struct Moves {
  Phases phases;
  int64_t stride = 1;  // As for Stagger.
  int64_t carried_bytes = 0;
  // Predicted, for one trip.
  double trip_seconds = 0;
  double exposed_seconds = 0;  // At the start and at the end, by transfers that could move.
  double gain_seconds = 0;
  bool short_of_memory = false;  // More would have been gained by carrying more.
};

Moves ChooseMoves(const Body& body, const PassContext& context);

}  // namespace meshloom::trips
