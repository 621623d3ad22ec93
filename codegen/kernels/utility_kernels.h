#pragma once

// Kernels that lowering needs although no fusion asks for them.

#include "codegen/kernels/draft.h"
#include "ir/ops/attributes.h"

namespace meshloom {

// The views have equal dimensions and do not overlap. Their types may differ.
KernelDraft CopyKernel(View from, View to);

// Stores `value` in every element.
KernelDraft FillKernel(const HostExpr& value, View to);

// Writes the s64 offsets that a ScatterKernel takes: one for each index vector, into a dense
// target of `target_dims` that takes windows of `window` (one size for each of its dimensions).
KernelDraft ScatterOffsetsKernel(const ScatterAttrs& attrs, const View& indices,
                                 DimSpan target_dims, DimSpan window, const View& offsets);

}  // namespace meshloom
