#pragma once

#include <memory>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "frontend/mlir/program.h"

namespace meshloom::mlir {

// Turns MLIR's locations into what HLO has as metadata.
class Origins {
 public:
  explicit Origins(const Program& program) : program_(program) {}

  // `location` may be null.
  OriginPtr Of(const Operation& op, const Location* location, std::string instruction);
  absl::string_view NameAt(const Location* location) { return Summarize(location, 0).name; }

 private:
  struct Summary {
    absl::string_view name;
    // The innermost place in the stack that is the user's own, or the next best.
    const Location* place = nullptr;
    Author author = Author::kUnknown;
  };
  Summary Summarize(const Location* location, int depth);

  const Program& program_;
  absl::flat_hash_map<const Location*, Summary> summaries_;
};

}  // namespace meshloom::mlir
