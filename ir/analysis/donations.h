#pragma once

#include <vector>

#include "ir/graph.h"

namespace meshloom {

// Each donated argument gets a result of its shape, if there is one: the one that the module names,
// or else the first that is free.

// Of the arrays that each device holds. These are the results that take an argument's memory.
std::vector<Donation> DonatedBuffers(const Module& module);

// Of the whole arrays. These are the results that replace arguments from one step to the next.
std::vector<Donation> Feedback(const Module& module);

}  // namespace meshloom
