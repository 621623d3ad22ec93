#include "ir/ops/composite/phases.h"

#include <algorithm>
#include <numeric>

#include <absl/container/flat_hash_map.h>

namespace meshloom {

// Tap t of result r is on a real element if r * stride + t * dilation - pad_low is a multiple of
// the base dilation.
PhaseSplit SplitIntoPhases(const WindowDim& window, int64_t inputs, int64_t results) {
  const int64_t spacing = window.base_dilation;
  const int64_t period = spacing / std::gcd(spacing, window.stride);
  const int64_t tap_period = spacing / std::gcd(spacing, window.window_dilation);
  PhaseSplit split = {.tap_step = std::min(tap_period, window.size)};
  absl::flat_hash_map<int64_t, int64_t> tap_at_remainder;
  for (int64_t tap = 0; tap < split.tap_step; ++tap) {
    tap_at_remainder[tap * window.window_dilation % spacing] = tap;
  }

  for (int64_t phase = 0; phase < std::min(period, results); ++phase) {
    const int64_t start = phase * window.stride - window.pad_low;
    PhaseRun run = {.results = CeilDiv(results - phase, period), .window = {.size = 0}};
    const auto tap = tap_at_remainder.find((spacing - start % spacing) % spacing);
    if (tap != tap_at_remainder.end()) {
      run.first_tap = tap->second;
      WindowDim& w = run.window;
      w.size = CeilDiv(window.size - run.first_tap, tap_period);
      w.stride = window.stride / (spacing / period);
      w.window_dilation = window.window_dilation / (spacing / tap_period);
      w.pad_low = -(start + run.first_tap * window.window_dilation) / spacing;
      w.pad_high =
          (run.results - 1) * w.stride + (w.size - 1) * w.window_dilation + 1 - w.pad_low - inputs;
    }
    PhaseRun* last = split.runs.empty() ? nullptr : &split.runs.back();
    if (last != nullptr && last->results == run.results && last->window == run.window &&
        (run.window.size == 0 || last->first_tap == run.first_tap + 1)) {
      last->first_tap = run.first_tap;
      ++last->phases;
    } else {
      split.runs.push_back(run);
    }
  }
  return split;
}

}  // namespace meshloom
