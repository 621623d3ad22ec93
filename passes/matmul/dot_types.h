#pragma once

// The types in which a contraction's operands are multiplied.

#include "ir/builder.h"
#include "target/target.h"

namespace meshloom {

// The one type that holds both operands of a dot with a float result: 16 bits wide if the target
// has units for that.
ElementType CommonFloatType(const Instruction& dot, const Target& target);

// What our own kernel takes both operands as.
ElementType KernelOperandType(const Instruction& dot, const Target& target);

// Whether both operands are int8 arrays, as they are or as in `a.astype(int32) @ b.astype(int32)`.
bool ReadsSignedBytes(const Instruction& dot);

// These return whether they changed `dot`.

// Drops those conversions.
bool ReadNarrowIntegers(Instruction& dot);
// Drops the conversions of both operands from narrow types to f32, which the sums have anyway.
bool ReadNarrowFloats(Instruction& dot);
// Only tensor cores have TF32. Anything else multiplies in f32 what has been rounded to it.
bool RoundOperandsToTf32(Builder& b, Instruction& dot);

}  // namespace meshloom
