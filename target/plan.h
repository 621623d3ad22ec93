#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/origin.h"
#include "target/options.h"

namespace meshloom {

// The choices that only the whole program can judge. Passes obey them; driver/plan_search.h makes
// them.
struct Plan {
  CollectiveMatmul collective_matmul = CollectiveMatmul::kAuto;
  // By the origin of a collective: the share of its time during which nothing would compute.
  absl::flat_hash_map<OriginPtr, double> exposed_shares;
  // Whether loops may carry arrays from trip to trip, in order to hide their transfers.
  bool overlaps_trips = true;

  double ExposedShare(const OriginPtr& collective) const {
    const auto found = exposed_shares.find(collective);
    return found != exposed_shares.end() ? found->second : 1;
  }
};

}  // namespace meshloom
