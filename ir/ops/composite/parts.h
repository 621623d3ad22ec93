#pragma once

// What several decompositions are built from.

#include "ir/builder.h"

namespace meshloom {

// Sorts along the last dimension, stably, and with floats in their total order. Returns the sorted
// values and the s32 positions that they came from.
Instructions Argsort(Builder& b, Instruction* x, bool descending);

// The position of each element of `shape` in an array with these strides: a sum of scaled iotas.
Instruction* FlatPositions(const Shape& shape, DimSpan strides, Builder& b);

}  // namespace meshloom
