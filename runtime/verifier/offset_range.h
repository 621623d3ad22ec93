#pragma once

// The values that a host expression can take.

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/host/host_expr.h"

namespace meshloom::host_rules {

// A loop around a step.
struct LoopScope {
  int counter = 0;
  std::optional<int64_t> trips;
};

// Whether its tables have an entry for each device, and its counters are those of `loops`.
bool IsWellFormed(const HostExpr& expr, int64_t device_count, absl::Span<const LoopScope> loops);

// Bounds on it over every device and trip: its lowest and highest values, if there are few enough
// to try. That is slow.
std::pair<int64_t, int64_t> Extremes(const HostExpr& expr, int64_t device_count,
                                     absl::Span<const LoopScope> loops);

// Whether it can be shown to stay in [0, highest] on every device and trip.
bool StaysWithin(const HostExpr& expr, int64_t highest, int64_t device_count,
                 absl::Span<const LoopScope> loops);

}  // namespace meshloom::host_rules
