#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/origin.h"

namespace meshloom {

// A decision, recorded by the pass that took it.
struct Remark {
  enum class Kind : uint8_t { kApplied, kDeclined, kWarning, kNote };

  Kind kind = Kind::kApplied;
  std::string pass;
  OriginPtr origin;
  std::string message;
  std::optional<double> gain_seconds;  // Predicted, if the rewrite is or were applied.
  bool on_overlap = false;             // It says why a dot is, or is not, a collective matmul.
  bool on_attention = false;           // It says how attention runs, or why scores are stored.
  int64_t saved_bytes = 0;             // By the memory plan, on each device.
};

using Remarks = std::vector<Remark>;

}  // namespace meshloom
