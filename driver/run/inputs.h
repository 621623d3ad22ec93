#pragma once

// Matching the arrays in people's files, and their recipes, to a module's arguments and results.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "driver/run/fill.h"
#include "ir/signature.h"

namespace meshloom {

struct InputSources {
  // Each is FILE, or NAME=FILE for a file of one array. Without a name, a .npy file gives the
  // argument that it is named after, or else one that no other file gives and no fill names.
  std::vector<std::string> files;
  // For what the files leave out. The pattern with the most plain characters wins.
  std::vector<Fill> fills;
  uint64_t seed = 0;
  std::optional<Dims> devices;  // If given, only the shards of these are read from files.
};

// The path in FILE or NAME=FILE.
std::string PathIn(const std::string& file);

// Without any file, arguments that no recipe covers are random. What this and ReadExpected give are
// copies, which a later change to a file cannot reach.
absl::StatusOr<std::vector<Literal>> GatherArguments(absl::Span<const ArraySpec> arguments,
                                                     const InputSources& sources,
                                                     std::vector<std::string>& notices);

// The results that `path` holds, which need not be all of them.
absl::StatusOr<std::vector<std::optional<Literal>>> ReadExpected(
    absl::Span<const ArraySpec> results, const std::string& path,
    std::vector<std::string>& notices);

}  // namespace meshloom
