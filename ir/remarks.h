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
};

using Remarks = std::vector<Remark>;

}  // namespace meshloom
