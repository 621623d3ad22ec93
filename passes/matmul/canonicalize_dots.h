#pragma once

#include "ir/builder.h"
#include "target/pass.h"

namespace meshloom {

// Leaves only dots that a matmul library takes as they are.
//
// A dot on types that the library lacks is converted, or becomes a multiply and a reduce, as do
// outer and inner products, batches of tiny ones and depthwise convolutions. An operand whose views
// cannot be expressed as matrix strides is copied into shape, which fusion usually leaves to
// whatever produces it:
//
//   Before:  d = dot(f32[8,4,2] x, y), lhs_batch_dims={2}, lhs_contracting_dims={1}, ...
//   After:   c = copy(transpose(x), dimensions={2,0,1})
//            d = dot(c, y), lhs_batch_dims={0}, lhs_contracting_dims={2}, ...
//
// A copy also follows the transpose of a result, where the library can write that layout itself.
//
// cuBLASLt's eight-bit matmuls need aligned rows and the contraction contiguous in both operands,
// so for a GPU those are padded and transposed.
absl::StatusOr<bool> CanonicalizeDots(Module& module, PassContext& context);

// Replaces `dot` by a sum of elementwise products.
void ReplaceWithReduction(Builder& b, Instruction& dot);

}  // namespace meshloom
