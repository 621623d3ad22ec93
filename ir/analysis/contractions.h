#pragma once

// A dot, or a flat ragged dot, seen as a batch of matrix products.

#include <array>

#include "ir/graph.h"

namespace meshloom {

struct OperandDims {
  Dims batch;  // With those that count a ragged dot's groups.
  Dims free;
  Dims contracting;
};

// `side` is 0 for the left operand and 1 for the right.
OperandDims DimsOfOperand(const Instruction& contraction, int side);

// How many elements lie along `dims` of `value`.
int64_t SizeAlong(const Instruction& value, DimSpan dims);

// The windows that `value` is made of, if they overlap, so that it would be larger in memory than
// their source. Otherwise null.
Instruction* OverlappingWindows(Instruction& value);

inline bool RepeatsElements(Instruction& value) { return OverlappingWindows(value) != nullptr; }

}  // namespace meshloom
