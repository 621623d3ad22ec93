#pragma once

// Each of these emits the steps of one instruction, which has been consumed, and defines its
// results.

#include "codegen/kernels/fusion_emitter.h"
#include "codegen/lowering/frame.h"

namespace meshloom {

// lower_kernels.cc
absl::Status LowerLoopFusion(Frame& frame, const Instruction& fusion);
// Places and defines the results of `fusion`, clear of `busy`, and drafts its kernel. With a `plan`
// the kernel is the epilogue of that matmul.
absl::StatusOr<KernelDraft> DraftKernel(Frame& frame, const Instruction& fusion,
                                        std::vector<View> busy, const MatmulPlan* plan);

// lower_matmul.cc: a dot, or a fusion around one.
absl::Status LowerMatmul(Frame& frame, const Instruction& op);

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
