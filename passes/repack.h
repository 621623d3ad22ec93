#pragma once

// Changes which arrays travel in the tuple that enters a loop, a branch or a barrier.

#include <absl/functional/function_ref.h>

#include "ir/builder.h"

namespace meshloom {

// A new tuple: some elements of the old one, and then other values.
struct Repacking {
  Dims kept;  // In increasing order.
  Instructions added;
  // Stands in for element `index` of the old tuple, which was not kept, given the new one.
  absl::FunctionRef<Instruction*(int64_t index, Instruction* tuple, Builder& b)> remake;
};

// The new form of `tuple`, which is a `tuple` instruction.
Instruction* Repacked(const Instruction& tuple, const Repacking& repacking, Builder& b);

// A tuple instruction of the old form, from a value of the new one.
Instruction* Unpacked(Instruction* tuple, int64_t old_size, const Repacking& repacking, Builder& b);

// A copy of `original` that takes the new form, `shape`. It must read its parameter by element.
Computation* WithRepackedParameter(const Computation& original, const Shape& shape,
                                   const Repacking& repacking);

// A loop like `loop`, whose state must be flat, that carries the new form and hands the added
// values on unchanged.
Instruction* RepackedLoop(const Instruction& loop, const Repacking& repacking, Builder& b);

}  // namespace meshloom
