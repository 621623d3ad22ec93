#pragma once

// What a matmul call does to its sums, as a tile program.

#include <optional>
#include <vector>

#include "runtime/host/host_program.h"

namespace meshloom::cpu {

// The scales, addend, bias and activation of `product`, and the store to its `out`, on the views
// that come before its epilogue's. Absent if there is nothing to do.
struct Adjustment {
  TileProgram program;
  std::vector<KernelParameter> parameters;
};
std::optional<Adjustment> AdjustmentOf(const MatrixProduct& product, ElementType accumulator);

// Whether the accumulators are the result as they are.
bool IsBare(const MatrixProduct& product);

}  // namespace meshloom::cpu
