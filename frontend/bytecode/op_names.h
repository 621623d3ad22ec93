#pragma once

#include <string>
#include <vector>

#include <absl/strings/string_view.h>

namespace meshloom::mlir {

// Bytecode stores an op's own attributes by position, so each version of an op needs their names.
struct OpName {
  std::string name;  // As in text. An unknown version keeps its own, which the importer refuses.
  std::vector<absl::string_view> properties;
  bool properties_are_optional = false;
};

OpName NameOp(absl::string_view dialect, absl::string_view name);

}  // namespace meshloom::mlir
