#pragma once

// Programs in files. driver/saved/saved_program.proto describes the format.

#include <optional>
#include <string>

#include "driver/program.h"

namespace meshloom {

struct SavedProgram {
  CompileJob job;
  std::string release;  // Of the meshloom that saved it.
  // Absent if that was a build whose compiled programs this one does not read. It is verified.
  std::optional<Program> program;
};

bool IsSavedProgram(absl::string_view bytes);

absl::StatusOr<std::string> SerializeProgram(const Program& program);
absl::StatusOr<SavedProgram> ParseSavedProgram(absl::string_view bytes);

// Equal for two jobs exactly when this build would compile them to the same program.
std::string JobKey(const CompileJob& job);

absl::Status SaveProgram(const Program& program, const std::string& path);

// Reads a saved program, or HLO text as one with no release, a source and nothing else.
absl::StatusOr<SavedProgram> ReadModuleOrProgram(const std::string& path);

// The saved program if it is the outcome of `job`. Otherwise nothing, and `notice` says why it must
// be compiled again.
std::optional<Program> TakeIfCurrent(SavedProgram& saved, const CompileJob& job,
                                     std::string& notice);

}  // namespace meshloom
