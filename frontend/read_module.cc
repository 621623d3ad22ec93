#include "frontend/read_module.h"

#include <optional>
#include <utility>

#include "frontend/bytecode/bytecode.h"
#include "frontend/bytecode/jax_export.h"
#include "frontend/import/import.h"
#include "frontend/text/text.h"
#include "ir/limits.h"
#include "ir/text/parser.h"
#include "ir/text/source.h"

namespace meshloom {
namespace {

absl::StatusOr<std::unique_ptr<Module>> FromBytecode(
    const std::shared_ptr<const SourceText>& source, const mlir::Export& exported) {
  mlir::Program program(source);
  const absl::Status read = mlir::ReadBytecode(exported.bytecode, program);
  absl::StatusOr<std::unique_ptr<Module>> module =
      read.ok()
          ? mlir::Import(program, exported.platform_index)
          : absl::Status(read.code(), absl::StrCat(source->path, ": error: ", read.message()));
  // Each op has its own version, so a newer file is good unless it has something new.
  if (module.ok() || program.newer_version.empty()) return module;
  return NotSupported(module.status().message(), "\nnote: ", program.newer_version);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Module>> ReadModule(SourceText source) {
  if (source.text.size() > kMaxTextBytes) {
    return BadInput(source.path, ": error: the file is past the limit of ", kMaxTextBytes,
                    " bytes; pass large arrays as arguments, not as constants");
  }
  const auto shared = std::make_shared<SourceText>(std::move(source));
  if (mlir::IsBytecode(shared->text)) return FromBytecode(shared, {shared->text});
  if (const std::optional<mlir::Export> exported = mlir::FindExport(shared->text)) {
    return FromBytecode(shared, *exported);
  }
  shared->text = text::Decode(std::move(shared->text));
  if (!mlir::IsText(shared)) return ParseModule(std::move(*shared));
  mlir::Program program(shared);
  MESHLOOM_TRY(mlir::ReadText(program));
  return mlir::Import(program, /*platform_index=*/0);
}

}  // namespace meshloom
