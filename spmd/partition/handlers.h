#pragma once

// The ops that need more than running on shards as they are.

#include "spmd/partition/partition_op.h"

namespace meshloom {

// For an op that is split only along parallel factors. Any other is refused.
Instruction* PartitionByFactors(const ShardedOp& sharded);

// attention.cc
Instruction* PartitionAttention(const ShardedOp& sharded);

// indexing.cc
Instruction* PartitionDynamicSlice(const ShardedOp& sharded);
Instruction* PartitionDynamicUpdateSlice(const ShardedOp& sharded);
Instruction* PartitionGather(const ShardedOp& sharded);
Instruction* PartitionScatter(const ShardedOp& sharded);
Instruction* PartitionTake(const ShardedOp& sharded);

// `size` elements along `dim`: element i is x[i + offset], or zero where x has none.
Instruction* Shift(Builder& builder, Instruction* x, int64_t dim, Instruction* offset,
                   int64_t size);

// reductions.cc
Instruction* PartitionContraction(const ShardedOp& sharded);
Instruction* PartitionReduce(const ShardedOp& sharded);
Instruction* PartitionCumulative(const ShardedOp& sharded);
Instruction* PartitionTopK(const ShardedOp& sharded);

// The axes that split `dims`, major first.
Axes AxesOfDims(const Sharding& sharding, DimSpan dims);

}  // namespace meshloom
