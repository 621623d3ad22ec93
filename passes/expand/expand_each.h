#pragma once

#include "ir/builder.h"

namespace meshloom {

// Replaces every `opcode` in the module with what `expand` builds from it, unless that is null.
absl::StatusOr<bool> ExpandEach(Module& module, Opcode opcode,
                                Instruction* (*expand)(const Instruction& op, Builder& b));

// The position of each element of `shape` in an array with these strides: a sum of scaled iotas.
Instruction* FlatPositions(const Shape& shape, DimSpan strides, Builder& b);

// A value that a reduction by `combiner` can take in any number of times. HLO asks that of `init`,
// but programs break the rule, so the combiner's own identity is used where it is known.
Instruction* NeutralValue(const Computation& combiner, Instruction* init, Builder& b);

}  // namespace meshloom
