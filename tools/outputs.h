#pragma once

#include <absl/status/status.h>

#include "tools/flags.h"

namespace meshloom {

// Says, before any work is spent, if one of the command's output files cannot be written, or would
// replace a file that the command reads or another that it writes.
absl::Status CheckOutputs(const Flags& flags);

}  // namespace meshloom
