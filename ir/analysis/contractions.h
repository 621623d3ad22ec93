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

// Whether `value` is made of windows that overlap, and so would be larger in memory than its
// source.
bool RepeatsElements(const Instruction& value);

}  // namespace meshloom
