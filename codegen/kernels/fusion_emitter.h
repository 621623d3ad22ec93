#pragma once

// Turns the body of a fusion into a tile program, from the outputs back: each op maps the index
// that its user needs to the indices that it needs of its operands.

#include <variant>
#include <vector>

#include "codegen/kernels/draft.h"
#include "ir/graph.h"
#include "target/matmul/matmul_plan.h"

namespace meshloom {

// What a fusion's parameter stands for.
using KernelOperand = std::variant<View, HostExpr>;

// The draft's views are the outputs, in order, and then the operands. The output of a
// dynamic-update-slice must already hold the array to be updated. With a `plan`, for dense
// results, the body's dot is the accumulator and the program is its epilogue.
absl::StatusOr<KernelDraft> EmitFusion(const Computation& body,
                                       absl::Span<const KernelOperand> operands,
                                       absl::Span<const View> outputs,
                                       const MatmulPlan* plan = nullptr);

}  // namespace meshloom
