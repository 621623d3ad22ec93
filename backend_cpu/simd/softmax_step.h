#pragma once

// Takes some more columns into a softmax whose rows keep a running maximum.

#include "backend_cpu/primitives.h"

namespace meshloom::cpu {

// All is f32. The rows of both tiles are dense, and padded to whole cache lines.
struct SoftmaxStep {
  Tile logits;  // Each becomes exp(slope * (logit - maximum)), or 1 if that difference is NaN.
  int64_t rows = 0;
  int64_t cols = 0;
  float slope = 1;
  float* maxima = nullptr;  // They grow to cover the logits, and keep NaN.
  Tile sums;                // Of earlier exponentials. They shrink as the maxima grow.
  int64_t sum_cols = 0;
  int64_t total_col = -1;  // If not negative, this one of the sums takes in the new exponentials.
};

void RunSoftmaxStep(const SoftmaxStep& step);

}  // namespace meshloom::cpu
