#pragma once

#include <cstdint>
#include <optional>

#include <absl/strings/string_view.h>

namespace meshloom::mlir {

struct Export {
  absl::string_view bytecode;
  // An export for several platforms takes one's number. This is the CPU's, CUDA's or the first.
  int64_t platform_index = 0;
};

// If `file` is what `jax.export.Exported.serialize` writes, the module inside.
std::optional<Export> FindExport(absl::string_view file);

}  // namespace meshloom::mlir
