#pragma once

#include <array>
#include <optional>

#include "ir/builder.h"
#include "target/cost_model.h"
#include "target/matmul/matmul_plan.h"
#include "target/pass.h"

namespace meshloom {

// Whether tiles of its result have enough in common to be worth more than a multiply and a reduce.
// Outer and inner products, batches of tiny ones and depthwise convolutions have not.
bool IsMatrixProduct(const Instruction& dot);

// What the cost model needs to know of a dot on dense arrays. Nothing unless its operands have
// types that matmul libraries take.
std::optional<MatmulShape> LibraryShapeOf(const Instruction& dot, const CompileOptions& options);

// The same dot on operands that are padded with zeros to `dims`.
Instruction* PaddedDot(Builder& b, const Instruction& dot, const std::array<Dims, 2>& dims);
// The part of its result that the original `dot` gives.
Instruction* Unpadded(Builder& b, Instruction* padded, const Instruction& dot);

}  // namespace meshloom
