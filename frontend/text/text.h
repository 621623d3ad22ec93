#pragma once

// StableHLO as text, in the generic form, the ops' own forms, or a mix.

#include <memory>

#include "frontend/mlir/program.h"

namespace meshloom::mlir {

// Whether it starts as MLIR does, and not as HLO.
bool IsText(const std::shared_ptr<const SourceText>& source);

absl::Status ReadText(Program& program);

// One attribute or type. Bytecode holds as text those that have no encoding.
absl::StatusOr<const Attribute*> ReadAttributeText(absl::string_view text, Program& program);

}  // namespace meshloom::mlir
