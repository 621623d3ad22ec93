#pragma once

// Ops that are defined by a decomposition, each in one file of this folder.

#include "ir/builder.h"
#include "ir/ops/op_row.h"

namespace meshloom {

OpInfo AttentionOp();
OpInfo ConvolutionOp();
OpInfo RaggedDotOp();
OpInfo ReduceWindowOp();
OpInfo RngBitGeneratorOp();
OpInfo SelectAndScatterOp();
OpInfo TakeOp();
OpInfo TopKOp();

inline constexpr OpInfo (*kCompositeOps[])() = {
    AttentionOp,       ConvolutionOp,      RaggedDotOp, ReduceWindowOp,
    RngBitGeneratorOp, SelectAndScatterOp, TakeOp,      TopKOp};

}  // namespace meshloom
