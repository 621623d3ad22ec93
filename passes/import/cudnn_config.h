#pragma once

// The backend_config of cuDNN's attention calls.

#include <cstdint>
#include <vector>

#include "ir/status.h"
#include "ir/values/dims.h"

namespace meshloom {

struct CudnnAttentionConfig {
  double scale = 1;
  bool causal = false;  // Query i sees the keys up to i, whatever their number.
  bool padded = false;  // There are operands with each example's numbers of queries and keys.
  bool paged = false;   // Keys and values are pages, and there is a table for each.
  int64_t window = 0;   // If positive, how many keys a query sees.
  // Where the queries, the keys, the values and, going backward, the output have their examples,
  // heads, positions and features.
  std::vector<Dims> orders;
};

// Refuses whatever would give values that meshloom cannot reproduce.
absl::StatusOr<CudnnAttentionConfig> ParseCudnnAttentionConfig(absl::string_view text,
                                                               bool backward);

}  // namespace meshloom
