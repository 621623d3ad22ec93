#pragma once

// Ways to change a tile program.

#include <vector>

#include <absl/functional/function_ref.h>

#include "runtime/kernel/tile_program.h"

namespace meshloom {

// Calls `visit` on the map of each load (false) and store (true).
void ForEachAccess(TileProgram& program, absl::FunctionRef<void(IndexMap&, bool is_store)> visit);

// Everything in a program that has an entry for each dimension.
struct PerDimension {
  explicit PerDimension(TileProgram& program);

  std::vector<Dims*> strides;
  std::vector<Box*> boxes;
};

// Dimension i becomes what was `dims[i]`. Those that are left out stay at their first point.
void KeepDimensions(TileProgram& program, DimSpan dims);

// Adds a last dimension along which nothing varies.
void AppendDimension(TileProgram& program, int64_t size);

// Replaces each operand i of a compute or narrow op by renamed[i].
void RenameOperands(Value& value, const std::vector<ValueId>& renamed);

// Removes values that no store needs.
void RemoveDeadValues(TileProgram& program);

// Removes the stores, and the values that `kept` does not need. Returns its new id.
ValueId RemoveAllBut(TileProgram& program, ValueId kept);

}  // namespace meshloom
