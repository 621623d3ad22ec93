#pragma once

// Compiled programs in a folder, by source, options, target and build. Processes may share one:
// entries appear whole or not at all.

#include <optional>
#include <string>

#include "driver/program.h"

namespace meshloom {

// Nothing if there is no entry, or only a damaged one.
std::optional<Program> FindCached(const std::string& folder, const CompileJob& job);

// Creates the folder if need be. Past MESHLOOM_CACHE_SIZE, the entries used longest ago are
// deleted.
absl::Status StoreCached(const std::string& folder, const Program& program);

}  // namespace meshloom
