#pragma once

// A collective and the dots that can hide it.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "spmd/overlap/dependences.h"
#include "spmd/overlap/node_levels.h"
#include "spmd/overlap/region.h"
#include "spmd/overlap/replicas.h"

namespace meshloom::overlap {

inline constexpr int64_t kMaxAllReduceChunks = 16;

struct Site {
  // Whether the dots read the collective, or it reads them.
  bool arrives = false;
  Instruction* collective = nullptr;
  DeviceGroups groups;
  int64_t nodes = 1;  // That another collective joins, if this one is the part within each.
  Cut cut;            // Of the array between the two.
  std::vector<Region> regions;  // The most suitable first. Just one, unless the data arrives.
  int64_t forced_regions = 0;   // How many of the first regions an attribute insists on.
  // Neighbouring dots that are in no region, and why.
  std::vector<std::pair<const Instruction*, std::string>> left_out;

  const Instruction& dot() const { return *regions[0].Dots()[0]; }
};

bool CanBeWindowed(const Instruction& collective);

// Dots with an id of `first_new_id` or more are parts of earlier loops, and are left alone.
Site FindSite(Instruction& collective, int first_new_id, const Dependences& dependences,
              const Replicas& replicas);

// The site that the part within nodes would have, if an all-gather or reduce-scatter were split.
Site SiteWithinNodes(const Site& whole, const NodeLevels& levels, int first_new_id,
                     const Dependences& dependences, const Replicas& replicas);

}  // namespace meshloom::overlap
