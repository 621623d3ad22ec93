// Bytecode, bare or inside a serialized `jax.export`.

#include <cstddef>
#include <cstdint>

#include "frontend/bytecode/bytecode.h"
#include "frontend/bytecode/jax_export.h"
#include "tests/fuzz/module_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string file(data, data + size);
  const bool is_binary = meshloom::mlir::IsBytecode(file) || meshloom::mlir::FindExport(file);
  return is_binary ? meshloom::FuzzModule(file) : 0;
}
