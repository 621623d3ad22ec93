#pragma once

// Ops that are defined by a decomposition, each in one file of this folder or of ../linalg.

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

OpInfo CholeskyOp();
OpInfo EighOp();
OpInfo FftOp();
OpInfo FourierOp();
OpInfo LuOp();
OpInfo QrOp();
OpInfo ReflectOp();
OpInfo SvdOp();
OpInfo TriangularSolveOp();

inline constexpr OpInfo (*kCompositeOps[])() = {AttentionOp,
                                                ConvolutionOp,
                                                RaggedDotOp,
                                                ReduceWindowOp,
                                                RngBitGeneratorOp,
                                                SelectAndScatterOp,
                                                TakeOp,
                                                TopKOp,
                                                CholeskyOp,
                                                EighOp,
                                                FftOp,
                                                FourierOp,
                                                LuOp,
                                                QrOp,
                                                ReflectOp,
                                                SvdOp,
                                                TriangularSolveOp};

}  // namespace meshloom
