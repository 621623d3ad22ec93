#pragma once

// A convolution whose input is dilated, without the zeros. Results that are `period` apart along a
// dimension meet the real input with the same taps, so each such phase is an ordinary convolution.

#include <vector>

#include "ir/ops/attributes.h"

namespace meshloom {

// Neighbouring phases that read the same windows. Each starts one tap before the last.
struct PhaseRun {
  int64_t phases = 1;
  int64_t results = 0;    // Of each.
  int64_t first_tap = 0;  // Of the last phase.
  WindowDim window;       // Over the undilated input. With no taps, the results are zero.
};

struct PhaseSplit {
  int64_t tap_step = 1;
  std::vector<PhaseRun> runs;  // The first has the most results.
};

PhaseSplit SplitIntoPhases(const WindowDim& window, int64_t inputs, int64_t results);

}  // namespace meshloom
