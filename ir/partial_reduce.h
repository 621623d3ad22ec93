#pragma once

#include "ir/builder.h"

namespace meshloom {

// Reduces only the elements of `arrays` where the pred `present` holds, in order and with no
// initial value. That lets a reduction be done in padded parts although its combiner has no known
// identity. Returns the results, and last whether each met any element.
Instructions ReducePresent(Builder& b, InstructionSpan arrays, Instruction* present,
                           Dims dimensions, const Computation& combiner);

// A value that a reduction by `combiner` can take in any number of times. HLO asks that of `init`,
// but programs break the rule, so the combiner's own identity is used where it is known.
Instruction* NeutralValue(const Computation& combiner, Instruction* init, Builder& b);

// combiner(starts, totals), element by element. A start may be a scalar.
Instructions AfterStarts(Builder& b, const Computation& combiner, InstructionSpan starts,
                         InstructionSpan totals);

}  // namespace meshloom
