#pragma once

// Moving between a whole array and the shards that devices hold.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/signature.h"
#include "ir/status.h"
#include "ir/values/literal.h"

namespace meshloom {

// The shape of each device's shard.
Shape ShardShape(const ArraySpec& spec);

// The shard of `whole` that `device` holds, which may share its bytes. Padding is filled with the
// byte `padding`. Of an unreduced array, the first partial sum is the value and the others are
// zero.
Literal ExtractShard(const Literal& whole, const ArraySpec& spec, int64_t device,
                     uint8_t padding = 0);

// A copy of `whole`, or of only the parts that `devices` hold. The rest is then zero, and takes no
// memory until it is touched.
Literal CopyOfShards(const Literal& whole, const ArraySpec& spec,
                     const std::optional<Dims>& devices);

// Puts together one shard from each device. With `check_copies`, devices that hold the same tile
// must agree, or the result is a DataLoss error that says where they differ.
absl::StatusOr<Literal> AssembleShards(absl::Span<const Literal> shards, const ArraySpec& spec,
                                       bool check_copies);

// The elementwise sum of one or more arrays of the same shape.
Literal SumArrays(absl::Span<const Literal> terms);

}  // namespace meshloom
