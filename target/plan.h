#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/origin.h"
#include "target/options.h"

namespace meshloom {

// How a program gives up time for memory. Each field is zero for "not at all".
struct MemoryPlan {
  // A byte that waits for a later reader costs as much as moving this many through memory. What
  // is cheaper to make again is recomputed.
  double byte_price = 0;
  // Waiting arrays go to the host, until their copies take this share of the time of the work
  // beside.
  double offload_share = 0;
  // The largest row-wise array is made in this many blocks, and others in blocks of that size.
  int64_t row_blocks = 0;

  bool operator==(const MemoryPlan&) const = default;
};

// The choices that only the whole program can judge. Passes obey them; driver/plan/plan_search.h
// makes them.
struct Plan {
  CollectiveMatmul collective_matmul = CollectiveMatmul::kAuto;
  // By the origin of a collective: the share of its time during which nothing would compute.
  absl::flat_hash_map<OriginPtr, double> exposed_shares;
  // Whether loops may carry arrays from trip to trip, in order to hide their transfers.
  bool overlaps_trips = true;
  MemoryPlan memory;
  bool stores_scores = true;  // Attention's, where they are few and the library is faster.

  double ExposedShare(const OriginPtr& collective) const {
    const auto found = exposed_shares.find(collective);
    return found != exposed_shares.end() ? found->second : 1;
  }
};

}  // namespace meshloom
