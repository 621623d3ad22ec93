#pragma once

#include "codegen/kernels/draft.h"

namespace meshloom {

// Divides by what is constant along a row with one reciprocal for the row, wherever the bits that
// are kept of the quotient stay the same. A GPU takes ten instructions for each exact division,
// which is most of what a bf16 softmax or a conversion to fp8 can afford.
void ShareReciprocals(KernelDraft& draft);

}  // namespace meshloom
