#pragma once

#include <vector>

#include "codegen/timeline.h"
#include "runtime/backend.h"

namespace meshloom {

struct MemoryLevel {
  double seconds = 0;  // From when it holds.
  int64_t temporary_bytes = 0;
};

// A predicted run, trip by trip. Loops are unrolled while the lists stay of moderate length; the
// trips after that are one entry, for the loop, at the most memory that a trip holds.
struct UnrolledRun {
  std::vector<StepTiming> timings;
  std::vector<MemoryLevel> memory;
};

UnrolledRun Unroll(const HostProgram& program, const Timeline& timeline);

}  // namespace meshloom
