#pragma once

// A quick look for attention, so that the passes that prepare it leave other programs alone.

#include "ir/analysis/elements.h"

namespace meshloom {

// By id, whether a value is a dot, or is made of one element by element. `order` is a PostOrder.
std::vector<char> MadeOfDots(InstructionSpan order);

// The exponentials that lie between two dots, and whose operand is shifted or whose result is
// summed.
Instructions SoftmaxExponentials(InstructionSpan order);

}  // namespace meshloom
