#pragma once

// Chooses how to window a site, by the cost model.

#include <cstdint>
#include <optional>

#include "spmd/overlap/site.h"
#include "target/pass.h"

namespace meshloom::overlap {

struct WindowPlan {
  RingDescriptor ring;
  int64_t regions = 1;  // How many of the site's regions share the ring.
  // Predicted, for the collective and the dots of those regions.
  double plain_seconds = 0;
  double windowed_seconds = 0;

  double gain() const { return plain_seconds - windowed_seconds; }
};

// The plan that gains most, or loses least, with up to `max_regions` regions. Fails if the dot's
// attributes ask for a ring that its shapes do not allow.
absl::StatusOr<WindowPlan> BestPlan(const Site& site, int64_t max_regions, double exposed_share,
                                    const PassContext& context);

// The least power of two by which the cut dimension has to grow for some plan to gain.
std::optional<int64_t> BreakEvenFactor(const Site& site, int64_t max_regions,
                                       const PassContext& context);

}  // namespace meshloom::overlap
