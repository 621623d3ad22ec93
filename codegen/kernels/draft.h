#pragma once

#include <vector>

#include "runtime/host/view.h"
#include "runtime/kernel/editing.h"

namespace meshloom {

// A tile program and what it will be launched on. Its index maps name positions in `views`.
struct KernelDraft {
  TileProgram program;
  std::vector<View> views;
  std::vector<HostExpr> scalars;
  // Of a program over matrices, as in a MatrixProgram.
  int batch_rank = 0;
  int column_rank = 0;
  ValueId element = kNoValue;
};

// Joins neighbouring dimensions that every access walks as one, if they are in the same `part`.
// Returns the parts of the dimensions that remain.
Dims JoinDimensions(TileProgram& program, Dims parts);

// For a program without reductions: puts the dimensions in the order of its first store, so that
// the last one is the contiguous one, and joins what it can.
void FollowStoreOrder(TileProgram& program);

// Whether the program can write `output` although it may lie over what the program reads: each
// element of it is read, if at all, only at the point that writes it. If so, those loads are
// redirected to `output`, as backends require.
bool TryInPlace(KernelDraft& draft, int output);

}  // namespace meshloom
