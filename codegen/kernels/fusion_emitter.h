#pragma once

// Turns the body of a fusion into a tile program, from the outputs back: each op maps the index
// that its user needs to the indices that it needs of its operands.

#include <array>
#include <variant>
#include <vector>

#include "codegen/kernels/draft.h"
#include "ir/graph.h"
#include "runtime/kernel/contraction.h"

namespace meshloom {

// What a fusion's parameter stands for.
using KernelOperand = std::variant<View, HostExpr>;

// A dense array as [batch, rows, columns]: the sizes and strides of the dimensions along each axis.
struct MatrixWalk {
  std::array<Dims, kAxes.size()> sizes;
  std::array<Dims, kAxes.size()> strides;

  static MatrixWalk Of(DimSpan dims, const std::array<Dims, kAxes.size()>& dims_by_axis);
};

// The draft's views are the outputs, in order, and then the operands. The output of a
// dynamic-update-slice must already hold the array to be updated. With a `walk` through the body's
// product, that is the accumulator and the program is its epilogue.
absl::StatusOr<KernelDraft> EmitFusion(const Computation& body,
                                       absl::Span<const KernelOperand> operands,
                                       absl::Span<const View> outputs,
                                       const MatrixWalk* walk = nullptr);

// The program for `value`, which is an operand of the contraction in its fusion. The draft's views
// are the fusion's `operands`.
absl::StatusOr<KernelDraft> EmitOperand(const Instruction& value,
                                        absl::Span<const KernelOperand> operands,
                                        const MatrixWalk& walk);

}  // namespace meshloom
