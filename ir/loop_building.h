#pragma once

#include <string>

#include <absl/functional/function_ref.h>

#include "ir/builder.h"

namespace meshloom {

// Builds one trip, and returns the next values of what is carried.
using TripFunction = absl::FunctionRef<Instructions(Builder&, Instruction* counter,
                                                    Instructions carried, InstructionSpan fixed)>;

// A loop whose s32 counter takes the values in [first, limit). Returns the last `carried` values.
Instructions Repeat(Builder& b, const std::string& name, int64_t first, int64_t limit,
                    InstructionSpan carried, InstructionSpan fixed, TripFunction trip,
                    WhileAttrs attrs = {});

// Gives a loop with flat state these first and next values, which may be more than it had.
// Instructions that read a changed element are left to the caller.
void SetLoopState(Instruction& loop, InstructionSpan inits, InstructionSpan updates);

// Appends an element that is handed on unchanged to such a loop's state. Returns it, in the body.
Instruction* AddLoopState(Instruction& loop, Instruction* initial);

}  // namespace meshloom
