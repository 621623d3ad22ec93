#pragma once

// How a dot on strided arrays maps onto a BLAS-like library.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "target/target.h"

namespace meshloom {

// A dimension of the product, and its stride in each array: zero in one that lacks it.
struct MatmulDim {
  int64_t size = 1;
  int64_t lhs = 0;
  int64_t rhs = 0;
  int64_t out = 0;
};

// out[batch..., m, n] = the sum over `passes` of lhs[batch..., m, k] . rhs[batch..., k, n].
struct MatmulPlan {
  std::vector<MatmulDim> batch;  // Free dimensions that do not fold into m or n come here too.
  MatmulDim m;
  MatmulDim n;
  MatmulDim k;
  MatmulDim passes;      // Contracting elements that do not fold into k.
  bool swapped = false;  // The result is column-major, so the dot's operands trade places.
};

// Each pass reads and writes the whole result, which takes too long if it adds little to it.
bool HasShortPasses(const MatmulPlan& plan);

struct MatmulStrides {
  Dims lhs;
  Dims rhs;
  Dims out;
};

bool LibraryTakes(ElementType lhs, ElementType rhs, ElementType result, const Target& target);

// Libraries load matrices this many bytes at a time when every row starts on such a boundary.
inline constexpr int64_t kMatrixAlignment = 16;

struct MatmulLimits {
  // The library then needs a product for each index of all batch dimensions but the last.
  bool one_batch_stride = false;
  // Its operands are slices of a ring or of stacked layers, which are not worth copying.
  bool on_slices = false;
  bool has_tile_epilogue = false;  // Which needs the whole sum at once.
  // The contraction must be contiguous in both operands, and every row of every matrix aligned.
  bool eight_bit = false;
};

// `operands` are those of the dot, or of the fusion that holds it.
MatmulLimits LimitsFor(const Instruction& dot, InstructionSpan operands,
                       const Capabilities& library);

// Nothing if the library cannot take these strides, or only as many small products.
std::optional<MatmulPlan> PlanMatmul(const Instruction& dot, const MatmulStrides& strides,
                                     MatmulLimits limits);

// The order of an operand's dimensions in which it always has a plan, when dense: batch, free,
// contracting for the left, and batch, contracting, free for the right. An eight-bit dot has the
// former on both sides, and needs a contraction and rows of results that are aligned.
Dims MatrixOrder(const Instruction& dot, int operand, MatmulLimits limits);

// Which operands to copy into MatrixOrder so that there is a plan, copying the fewest bytes, and
// `strides` after that.
struct OperandCopies {
  bool lhs = false;
  bool rhs = false;
  MatmulStrides strides;
};
OperandCopies ChooseOperandCopies(const Instruction& dot, DimSpan lhs_strides, DimSpan rhs_strides,
                                  MatmulLimits limits);

}  // namespace meshloom
