#pragma once

// A quick look for attention, so that the passes that prepare it leave other programs alone.

#include "ir/graph.h"

namespace meshloom {

// Whether each element of the result comes from at most one element of each operand.
bool ActsOnElements(const Instruction& op);

// By id, whether a value is a dot, or is made of one by such ops. `order` is a PostOrder.
std::vector<char> MadeOfDots(InstructionSpan order);

// The exponentials that lie between two dots, and whose operand is shifted or whose result is
// summed.
Instructions SoftmaxExponentials(InstructionSpan order);

}  // namespace meshloom
