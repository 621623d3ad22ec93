#pragma once

// A kernel that makes a batch of [rows, columns] scores a block at a time, and keeps only sums.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/ops/block_state.h"
#include "runtime/kernel/contraction.h"

namespace meshloom {

// Works out what is summed, at each point of [batch, rows, columns]. Its arguments are the
// products, in f32, and then a softmax's exponential. It stores nothing.
struct ScoreProgram {
  MatrixProgram matrix;          // Its element is a softmax's f32 logit.
  std::vector<ValueId> weights;  // An f32 for each sum.

  bool operator==(const ScoreProgram&) const = default;
};

// Each matrix is one load of `operand_type`, through any strides. Equal programs are the same
// matrix. A product has the same bits in every kernel, whichever of its sides the rows are.
struct AttentionKernel {
  struct Product {
    MatrixProgram rows;     // Over [batch, rows, depth].
    MatrixProgram columns;  // Over [batch, columns, depth].

    bool operator==(const Product&) const = default;
  };

  // result[b, r, :] is the sum over c of weight[b, r, c] * values[b, c, :], in f32. The backend may
  // round the weights to `operand_type` first. Without values it is the sum of the weights.
  struct Sum {
    std::optional<MatrixProgram> values;
    bool down = false;  // Rows and columns trade places. Never in a softmax, nor on a GPU.
    int result = 0;     // A dense parameter of f32, f16 or bf16.

    int64_t width() const { return values ? values->Size(Axis::kColumns) : 1; }
    bool operator==(const Sum&) const = default;
  };

  // A row's maximum is that of its logits, and is NaN if one is. The exponential is
  // exp(slope * (logit - maximum)), or 1 where that difference is NaN. Every weight is in
  // proportion to it, so sums can be rescaled as the maximum grows.
  struct Softmax {
    double slope = 1;          // Positive.
    int maxima = 0;            // A parameter: dense f32[batch, rows].
    std::optional<int> least;  // Another such, which the maxima start from.

    bool operator==(const Softmax&) const = default;
  };

  // What is known of each block of scores before it is made.
  struct BlockMap {
    int states = 0;  // A parameter: dense u8[batch, row blocks, column blocks] of BlockState.
    // With a softmax, a parameter: dense f32[batch, row blocks]. Empty blocks are negligible only
    // if every row's maximum over the others is above this. If not, they count as partial.
    std::optional<int> thresholds;
    ScoreProgram unmasked;  // Gives the same as `scores` in a full block.

    bool operator==(const BlockMap&) const = default;
  };

  std::vector<Product> products;
  std::vector<Sum> sums;
  ScoreProgram scores;
  std::optional<Softmax> softmax;
  std::optional<BlockMap> map;  // Without one, every block is partial.
  ElementType operand_type = ElementType::kF32;
  bool allow_tf32 = false;

  int64_t block_rows = 0;
  int64_t block_columns = 0;
  int64_t slices = 1;  // On a GPU: how many thread blocks share out the columns of a block of rows.

  int64_t batch() const { return scores.matrix.Size(Axis::kBatch); }
  int64_t rows() const { return scores.matrix.Size(Axis::kRows); }
  int64_t columns() const { return scores.matrix.Size(Axis::kColumns); }

  bool operator==(const AttentionKernel&) const = default;
};

}  // namespace meshloom
