#pragma once

// The per-device form of one op, whose operands already have the shardings that its rule asks for.

#include <cstdint>
#include <vector>

#include <absl/strings/string_view.h>

#include "spmd/reshard.h"

namespace meshloom {

struct ShardedOp {
  Resharder& resharder;
  Builder& builder;
  const Instruction& op;  // In the unpartitioned graph.
  std::vector<ShardedValue> operands;
  std::vector<Sharding> results;  // By leaf.

  Shape LocalShape() const;
  Instructions LocalOperands() const;
  // The op itself, on shards.
  Instruction* Clone(InstructionSpan local_operands) const;
  Instruction* Clone(InstructionSpan local_operands, Attrs attrs) const;

  // Concatenates, along `dim`, the `x` of each device along `axes`.
  Instruction* GatherAlong(Instruction* x, int64_t dim, const Axes& axes) const;
  // Combines the `x` of each device along `axes`.
  Instruction* CombineAlong(Instruction* x, const Axes& axes, Computation* combiner) const;
  // The scalar that the op's combiner ignores.
  Instruction* Identity() const;
};

// For any op but those of spmd/halo.h and those that take or pass on tuples.
Instruction* PartitionOp(const ShardedOp& sharded);

// The bytes that a device sends within `op`. `shardings` are those of its operands, then results.
int64_t ExchangedBytes(Resharder& resharder, const Instruction& op,
                       absl::Span<const Sharding> shardings);

// The sharding of the local side of to-local or to-global.
Sharding LocalSide(const Instruction& edge);

}  // namespace meshloom
