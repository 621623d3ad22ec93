#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <meshloom/meshloom.h>

namespace meshloom {

// Executables by module, settings, target and backend. Safe to use from several threads: those that
// ask for one key at once share one compilation.
class ExecutableCache {
 public:
  struct Counts {
    int64_t compilations = 0;
    int64_t disk_hits = 0;
    int64_t memory_hits = 0;
  };

  // With a `directory`, programs are also kept there, for this process and others; a damaged entry
  // is recompiled. Past `capacity`, the executable that was asked for longest ago is let go.
  explicit ExecutableCache(std::string directory = "", size_t capacity = 128);
  ~ExecutableCache();

  // A failure is not remembered, and an executable that is no longer usable is loaded again.
  absl::StatusOr<Executable> Get(const HloModule& module, const CompileSettings& settings = {},
                                 const LoadSettings& load = {});

  Counts counts() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace meshloom
