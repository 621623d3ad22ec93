#pragma once

#include "ir/builder.h"

namespace meshloom {

// Reduces only the elements of `arrays` where the pred `present` holds, in order and with no
// initial value. That lets a reduction be done in padded parts although its combiner has no known
// identity. Returns the results, and last whether each met any element.
Instructions ReducePresent(Builder& b, InstructionSpan arrays, Instruction* present,
                           Dims dimensions, const Computation& combiner);

}  // namespace meshloom
