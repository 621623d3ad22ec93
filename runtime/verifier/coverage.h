#pragma once

// Whether strided regions cover one another, without listing their bytes.

#include <cstdint>
#include <vector>

#include "runtime/host/view.h"

namespace meshloom::host_rules {

// The bytes of a view, wherever it starts: a contiguous run, repeated along nested strides.
struct Pattern {
  struct Repeat {
    int64_t stride = 0;
    int64_t count = 0;
    int64_t inner_extent = 0;  // Of what is repeated.

    bool operator==(const Repeat&) const = default;
  };

  static Pattern Of(const View& view);  // Which is not empty.

  int64_t run = 0;
  std::vector<Repeat> repeats;  // Innermost first.

  bool operator==(const Pattern&) const = default;
};

struct Region {
  const Pattern* pattern = nullptr;
  int64_t start = 0;
};

// Whether each byte of `wanted` is in one of `given`. It gives up, and says yes, only on strides
// that do not divide each other over a million rows.
bool Covers(absl::Span<const Region> given, const Region& wanted);

}  // namespace meshloom::host_rules
