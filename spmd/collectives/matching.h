#pragma once

// Patterns that several of the collective clean-ups look for.

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace meshloom {

// Where a dynamic-slice starts, after clamping, as [dim][device]. Needs every index to be a
// constant or a device-value.
std::optional<std::vector<Dims>> StartsByDevice(const Instruction& slice);

// A dynamic-slice of `x` at such starts.
Instruction* SliceByDevice(Builder& builder, Instruction* x, const std::vector<Dims>& starts,
                           Dims sizes);

// Whether two collectives differ only in their operands.
bool SameCollective(const Instruction& a, const Instruction& b);

// An all-reduce or reduce-scatter of one array, and the ops that are all that reads it, as far as
// they could as well come before it.
struct PendingReduction {
  Instruction* collective = nullptr;
  Instructions after;

  // The dimension that is scattered, if any, once those ops have been applied.
  Dims ScatteredDims() const;
  // The scalars of those ops that are not constants. The devices of a group must agree on them.
  Instructions Scales() const;
  // The device's contribution, with those ops applied.
  Instruction* Partial() const;
  // The same collective, on another contribution.
  Instruction* Reduce(Instruction* partial) const;
};

// The reduction by `combiner` that ends in `value`, which must itself be read just once.
// With `into_wider_sum`, it may be widened and scaled on the way, as a term of a sum that is to
// take its place: a contribution then rounds only as the ops say, and not to the collective's type.
std::optional<PendingReduction> ReductionEndingIn(Instruction* value, Opcode combiner,
                                                  bool into_wider_sum = false);

// Where that search ends, whatever is there. `between` gains the ops on the way, last first.
Instruction* SourceOfTerm(Instruction* value, Opcode combiner, bool into_wider_sum,
                          Instructions& between);

bool IsReadOnce(const Instruction& value);

}  // namespace meshloom
