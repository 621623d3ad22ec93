#pragma once

// Instructions as ordering and lowering see them: arrays in, arrays out, with tuples looked
// through.

#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace meshloom {

// The arrays that `op` reads, one entry a use. A tuple reads nothing: its user does.
Instructions InputsOf(const Instruction& op);

// The instruction that stands for each result of `op`: itself, or a get-tuple-element. Null for a
// result that nothing reads.
std::vector<const Instruction*> ResultValues(const Instruction& op);

// The array that `op` turns into its result number `result` by updating it, if any.
Instruction* UpdatedInput(const Instruction& op, int64_t result);
// The same for the result that `value` stands for.
Instruction* UpdatedBy(const Instruction& value);

// The arrays that some branch returns as this result: first those that it updates, and then those
// that it leaves alone.
Instructions HandedOn(const Instruction& conditional, int64_t result);

// The elements of its root, or else the root.
Instructions OutputsOf(const Computation& body);

bool IsFusion(const Instruction& op, FusionKind kind);

}  // namespace meshloom
