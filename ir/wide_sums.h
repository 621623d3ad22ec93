#pragma once

#include "ir/builder.h"

namespace meshloom {

// Whether devices may yet split the sum that `op` makes, into parts that `type` cannot hold.
bool MayOverflowInParts(const Instruction& op, ElementType type);

// The same reduction or scatter in f32, between conversions. Null unless a part of the sum would
// otherwise be stored in a narrow type, to its harm.
Instruction* WidenedSum(const Instruction& op, Builder& b);

}  // namespace meshloom
