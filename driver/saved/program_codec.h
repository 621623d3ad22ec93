#pragma once

// A program's host program, feedback and remarks as bytes: every field of every struct in order,
// with numbers as protobuf varints. It follows the structs by itself, so only a build with the same
// sources can read it.

#include <string>

#include "driver/program.h"

namespace meshloom {

std::string EncodeProgram(const Program& program);

// A copy whose messages name `path` as its source.
absl::StatusOr<Program> Renamed(const Program& program, const std::string& path);

// Fills in `program`, whose job is set. Any bytes give an error or a program whose enums and shapes
// are valid; the rest is for the host verifier to check.
absl::Status DecodeProgram(absl::string_view bytes, Program& program);

}  // namespace meshloom
