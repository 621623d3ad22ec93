#pragma once

#include <string>

#include "driver/program.h"
#include "runtime/executor.h"

namespace meshloom {

// A table of the steps that took longest, each with its source op and its share of the target's
// roofline. Times are means over the devices, summed over a loop's trips.
std::string ProfileTable(const Program& program, absl::Span<const DeviceTimings> timings);

}  // namespace meshloom
