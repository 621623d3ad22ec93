#pragma once

// StableHLO's portable artifacts: MLIR bytecode whose ops are those of VHLO, Shardy and MLIR
// itself.

#include "frontend/mlir/program.h"

namespace meshloom::mlir {

inline constexpr absl::string_view kBytecodeMagic = "ML\xEFR";
inline bool IsBytecode(absl::string_view bytes) {
  return bytes.substr(0, kBytecodeMagic.size()) == kBytecodeMagic;
}

// `bytes` must last as long as `program`.
absl::Status ReadBytecode(absl::string_view bytes, Program& program);

}  // namespace meshloom::mlir
