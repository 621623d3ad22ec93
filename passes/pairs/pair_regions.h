#pragma once

// Finds the large arrays that a short inner reduction makes and that only outer reductions read.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace meshloom {

// Whether each element of `op` follows from one element of each operand, at no cost in memory.
bool IsPointwise(const Instruction& op);

// By instruction id: the elements of the largest array that is read from memory to compute it.
Dims LargestSources(InstructionSpan post_order);

// Whether `value` has many times more elements than anything that it is computed from.
bool OutgrowsItsSources(const Instruction& value, DimSpan largest_sources);

// The values that follow from some inner reductions, up to the outer ones.
struct PairRegion {
  int64_t pairs = 0;  // The elements of an inner reduction's result.
  Instructions dots;  // Those of its reductions that are written as dots.
  // The outer reductions, in sets that one kernel can compute: alike, and independent.
  std::vector<Instructions> sweeps;
};

struct PairRegions {
  std::vector<PairRegion> regions;
  // By instruction id, for the values inside regions: the short dimensions beside those of a pair,
  // such as a force's coordinates.
  std::vector<std::optional<Dims>> short_dims;
  Dims largest_sources;
};

PairRegions FindPairRegions(const Computation& computation);

}  // namespace meshloom
