#pragma once

// The schedule of a ring, and the loop that carries it out.
//
// Each shard travels as one or more lanes: a lane for each chunk and direction. In each step a lane
// moves to the next device, so a ring of n takes n - 1 steps. With several nodes, one step of each
// lap of a node also crosses to the next node, so the slow links carry only nodes - 1 of them.

#include <cstdint>
#include <string>
#include <utility>

#include <absl/functional/function_ref.h>

#include "ir/loop_building.h"
#include "spmd/overlap/cut.h"

namespace meshloom::overlap {

// Rings up to this size become straight-line code.
inline constexpr int64_t kMaxUnrolledRing = 32;
// A transfer is one call for up to this many contiguous runs.
inline constexpr int64_t kMaxRuns = 8;

class Ring {
 public:
  // A ring that sums starts at distance 1, and one that gathers at 0.
  explicit Ring(RingDescriptor descriptor, int64_t first_distance = 0)
      : descriptor_(std::move(descriptor)), first_distance_(first_distance) {}

  const RingDescriptor& descriptor() const { return descriptor_; }
  int64_t size() const { return descriptor_.groups.group_size(); }
  int64_t node_size() const { return size() / descriptor_.nodes; }
  int64_t lanes() const;
  int64_t pieces() const { return size() * lanes(); }

  // The lane's piece of the shard that belongs `distance` devices upstream, an s32 scalar.
  Piece PieceAt(Builder& builder, int64_t lane, Instruction* distance) const;
  // Transfers that move a lane `distance` devices downstream in its node, and `nodes` nodes.
  DevicePairs Pairs(int64_t lane, int64_t distance, int64_t nodes = 0) const;
  Instruction* Pass(Builder& builder, Instruction* value, int64_t lane,
                    int64_t distance = 1) const {
    return builder.CollectivePermute(value, Pairs(lane, distance));
  }
  // The transfer of a trip of Loop.
  Instruction* Advance(Builder& builder, Instruction* value, int64_t lane,
                       Instruction* counter) const;

  // Returns the carried values after `step` has run for counters in [first, first + size() - 1).
  // The loop's state is the counter, the carried values and the fixed ones, in that order.
  Instructions Loop(Builder& builder, const std::string& name, int64_t first,
                    InstructionSpan carried, InstructionSpan fixed, TripFunction step) const;

 private:
  // Upstream of rank r is rank r + Stride(lane), modulo the size.
  int64_t Stride(int64_t lane) const { return lane < descriptor_.chunks ? 1 : size() - 1; }

  RingDescriptor descriptor_;
  int64_t first_distance_;
};

}  // namespace meshloom::overlap
