#pragma once

// Which views share memory. The scheduler and the verifier both ask.

#include "runtime/host/view.h"

namespace meshloom {

// Whether two views may share a byte on some device, when both see the same counter values.
// Exact for boxes of one row-major array at offsets that need no counter; otherwise it errs
// towards true.
bool MayOverlap(const View& a, const View& b);

}  // namespace meshloom
