#pragma once

#include <vector>

#include <absl/functional/function_ref.h>

#include "runtime/host/view.h"
#include "runtime/kernel/tile_program.h"

namespace meshloom {

// A tile program and what it will be launched on. Its index maps name positions in `views`.
struct KernelDraft {
  TileProgram program;
  std::vector<View> views;
  std::vector<HostExpr> scalars;
  int column_rank = 0;  // Of a matmul's epilogue.
};

// Replaces each operand i of a compute or narrow op by renamed[i].
void RenameOperands(Value& value, const std::vector<ValueId>& renamed);

// Removes values that no store needs.
void RemoveDeadValues(TileProgram& program);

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

// Calls `visit` on the map of each load (false) and store (true).
void ForEachAccess(TileProgram& program, absl::FunctionRef<void(IndexMap&, bool is_store)> visit);

}  // namespace meshloom
