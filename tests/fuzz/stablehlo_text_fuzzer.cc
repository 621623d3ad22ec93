// The first line sends any input to the reader of MLIR text.

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/module_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return meshloom::FuzzModule("#first = unit\n" + std::string(data, data + size));
}
