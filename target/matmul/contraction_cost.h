#pragma once

// What our own contraction kernel is predicted to take, and the tiles with which it takes least.

#include <cstdint>

#include "ir/graph.h"
#include "target/cost_model.h"

namespace meshloom {

// Up to this many rows, a product goes at the speed at which its other operand is read.
inline constexpr int64_t kMostStreamedRows = 16;

// Of one of the kernel's three programs.
struct ProgramDemand {
  double bytes = 0;         // In all, counting repeats once.
  double instructions = 0;  // For each element.
  // Those of them that give the same for a whole run of terms, such as widening a group's scale. A
  // streamed operand keeps their results in registers.
  double shared_by_run = 0;
};

struct ContractionShape {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t k = 1;
  int64_t n = 1;
  int64_t row_groups = 1;    // That share out m.
  int64_t depth_groups = 1;  // That share out k.
  ElementType operand_type = ElementType::kF32;
  bool allow_tf32 = false;
  ProgramDemand lhs;
  ProgramDemand rhs;
  ProgramDemand epilogue;
};

// Whether `product` has its few rows on the right, where the kernel wants what it streams. Windows
// are not worth streaming, since they overlap.
bool TradesOperands(const Instruction& product);

// A CPU chooses its blocks for itself.
struct ContractionTiles {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t slices = 1;
  bool streams_rhs = false;
  double seconds = 0;
};

ContractionTiles BestTiles(const Target& target, const ContractionShape& shape);

}  // namespace meshloom
