#pragma once

// Runs a tile program on one block of a batch of matrices, which is in cache.

#include <vector>

#include "backend_cpu/tiles/tile_code.h"
#include "runtime/backend.h"

namespace meshloom::cpu {

// Part of a batch of matrices, whose batch dimensions and rows are counted together.
struct MatrixBlock {
  Tile tile;
  int64_t row = 0;
  int64_t col = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

// The program's argument reads the block, and a store to the parameter after the last writes it.
// There may be several `layers` of the block, each with the next argument and the next parameter.
class BlockProgram {
 public:
  // The last `column_rank` dimensions of `program` make up the columns. Every block has the
  // distances of `largest`, and elements of `type`. A layer starts `largest.rows` below the last.
  static absl::StatusOr<BlockProgram> Compile(TileProgram program,
                                              std::vector<KernelParameter> parameters,
                                              int column_rank, ElementType type,
                                              const MatrixBlock& largest, int layers = 1);

  int64_t scratch_bytes() const;
  void Run(StepOperands operands, const MatrixBlock& block, std::byte* scratch) const;

 private:
  TileCode code_;
  size_t parameter_count_ = 0;
  int layers_ = 1;
  int64_t layer_rows_ = 0;
  int row_rank_ = 0;
};

}  // namespace meshloom::cpu
