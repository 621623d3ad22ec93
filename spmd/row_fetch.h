#pragma once

// Gives each tile of a `take` the rows that it lacks, each once, in rounds of collective-permutes.

#include <cstdint>
#include <vector>

#include "spmd/sharded_value.h"

namespace meshloom {

struct RowFetch {
  // Each tile sends at most one message and receives at most one.
  struct Round {
    DevicePairs tiles;
    std::vector<Dims> rows;  // By pair: those of the sender's tile. The first list is the longest.
  };

  int64_t SentRows() const;

  std::vector<Round> rounds;
  // By tile: where each row of the result is, in the tile followed by what the rounds bring.
  std::vector<Dims> positions;
};

// For `indices` into a dimension of `size`, when both are split into `tiles`.
RowFetch PlanRowFetch(DimSpan indices, int64_t size, int64_t tiles);

// The device's tile of `x` taken at `indices` along `dim`, sharded as `x` is.
Instruction* FetchRows(Builder& builder, const ShardedValue& x, int64_t dim, DimSpan indices);

}  // namespace meshloom
