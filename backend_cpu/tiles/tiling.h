#pragma once

// Chooses the two-dimensional tiles that a tile program's iteration space is walked in.

#include "runtime/kernel/kernel.h"

namespace meshloom::cpu {

// The same program over as few dimensions as possible, after a new first one of size 1. Reduced
// dimensions are never merged with the others.
TileProgram MergeDimensions(TileProgram program);

struct Tiling {
  int row_dim = 0;
  int lane_dim = 0;  // Runs along a tile's columns, and so along vectors.
  int64_t rows = 1;
  int64_t cols = 1;
  double cycles = 0;  // A rough cost of one tile.

  int64_t extent(int dim) const { return dim == lane_dim ? cols : dim == row_dim ? rows : 1; }
  // Whether one tile spans the reduced dimensions, so that values can stay in it between phases.
  bool HoldsReductions(const TileProgram& program) const;
};

// For a merged program that is run on boxes no larger than `extents`. The parameters from
// `first_cached` on are in cache.
Tiling ChooseTiling(const TileProgram& program, DimSpan extents, int first_cached);

// Which dimensions each value varies along. A reduction's result counts as varying along all that
// are not reduced, since that is how it is computed.
std::vector<uint64_t> ComputedDims(const TileProgram& program);

}  // namespace meshloom::cpu
