#pragma once

#include <optional>

#include "driver/saved/saved_program.h"
#include "tools/flags.h"

namespace meshloom {

// The module that a command works on, with the target and options that its flags ask for.
class Subject {
 public:
  // Also checks the command's output files.
  static absl::StatusOr<Subject> Open(const Flags& flags);

  const CompileJob& job() const { return job_; }
  const PassHooks& hooks() const { return hooks_; }
  const Hardware& hardware() const { return hardware_; }

  // These print warnings, and dump graphs if asked to.
  absl::StatusOr<Graph> BuildGraph(const Passes& passes) const;
  // Takes the saved program or a cached one if there is one. It has machine code if `with_code` and
  // this machine has the compiler.
  absl::StatusOr<Program> Compile(bool with_code);

 private:
  Subject(const Flags& flags, SavedProgram saved) : flags_(flags), saved_(std::move(saved)) {}

  absl::Status Configure();
  absl::StatusOr<Hardware> PickHardware() const;
  std::optional<Program> FindCompiled();

  const Flags& flags_;
  SavedProgram saved_;
  CompileJob job_;
  Hardware hardware_;
  PassHooks hooks_;
};

}  // namespace meshloom
