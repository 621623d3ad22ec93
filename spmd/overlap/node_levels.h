#pragma once

// A collective whose groups span nodes, as a part within each node and a part between them. The two
// send as many bytes as the whole, and the slow links carry only each device's own share.

#include <cstdint>
#include <optional>

#include "ir/builder.h"
#include "target/pass.h"

namespace meshloom::overlap {

struct NodeLevels {
  DeviceGroups within;
  DeviceGroups between;
  // A group lists each of its nodes this many times: its ranks are [rounds, nodes, devices].
  int64_t rounds = 1;

  int64_t nodes() const { return between.group_size(); }
};

// Nothing unless it is an all-gather, or a reduction that may be regrouped, and its groups have as
// many devices in each of their nodes, in a regular order.
std::optional<NodeLevels> LevelsOf(const Instruction& collective, const Target& target);

// How much sooner the program is predicted to end if the collective runs in two levels.
double GainOfLevels(const Instruction& collective, const NodeLevels& levels,
                    const PassContext& context);

// Replaces the collective, which is left unread, and returns its first part within nodes.
Instruction* SplitIntoLevels(Builder& b, Instruction& collective, const NodeLevels& levels);

}  // namespace meshloom::overlap
