#pragma once

// Each of these emits the steps of one instruction, which has been consumed, and defines its
// results.

#include "codegen/kernels/fusion_emitter.h"
#include "codegen/lowering/frame.h"

namespace meshloom {

// lower_kernels.cc
absl::Status LowerLoopFusion(Frame& frame, const Instruction& fusion);
// Places and defines the results of `fusion`, clear of `busy`, and drafts its kernel. With a `walk`
// the kernel is the epilogue of its product.
absl::StatusOr<KernelDraft> DraftKernel(Frame& frame, const Instruction& fusion,
                                        std::vector<View> busy, const MatrixWalk* walk);
// What a fusion is given for `value`.
KernelOperand OperandFor(Frame& frame, const Instruction& value);

// lower_matmul.cc: a dot, or a fusion around one.
absl::Status LowerMatmul(Frame& frame, const Instruction& op);

// lower_contraction.cc: a kContraction fusion, or one around it. FindContraction gives that
// fusion, or null if `op` is neither.
const Instruction* FindContraction(const Instruction& op);
absl::Status LowerContraction(Frame& frame, const Instruction& op);

// lower_attention.cc
absl::Status LowerAttention(Frame& frame, const Instruction& op);

// lower_collective.cc
absl::Status LowerCollective(Frame& frame, const Instruction& collective);

// lower_algorithms.cc: an op that has a kernel of its own. Any other is an error.
absl::Status LowerAlgorithm(Frame& frame, const Instruction& op);

// lower_custom_call.cc
absl::Status LowerCustomCall(Frame& frame, const Instruction& op);

// lower_control_flow.cc
absl::Status LowerWhile(Frame& frame, const Instruction& loop);
absl::Status LowerConditional(Frame& frame, const Instruction& conditional);

// lower.cc: all of a frame whose parameters are defined.
absl::Status LowerFrame(Frame& frame);

}  // namespace meshloom
