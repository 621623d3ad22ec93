#pragma once

// Attention whose queries are split over some devices, and the ways to bring it the keys.

#include <optional>

#include "ir/ops/composite/attention.h"

namespace meshloom {

// As the partitioner leaves it: the op reads gathered keys and values, and the sums over its
// queries go to reduce-scatters.
struct SplitSequence {
  static std::optional<SplitSequence> Of(Instruction& op);

  int64_t devices() const { return shards.row_groups.group_size(); }
  // An s32 scalar: `of_rank[r]` on the device that is r-th in its group.
  Instruction* ByRank(Builder& b, DimSpan of_rank) const;

  // The op on the device's own keys and values. Its sides still have every column.
  Attention shards;
  Instructions collectives;
  Instructions results;  // What stands for each, once it is scattered. Null if nothing reads it.
};

// These build the results afresh, or give none if the way is not open.

// Each device takes some of the heads, with all their queries and keys.
Instructions ExchangeHeads(Builder& b, const SplitSequence& split);

// The keys and values go round a ring, a shard for each step, and their gradients follow them.
// Where that evens out a mask's work, each device first trades the second half of its shards with
// its opposite. The transfers that run beside a step are marked `windowed` with `mark`.
Instructions RingKeys(Builder& b, const SplitSequence& split, int32_t mark);

}  // namespace meshloom
