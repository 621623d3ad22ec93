// HLO text.

#include <cstddef>
#include <cstdint>

#include "tests/fuzz/module_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return meshloom::FuzzModule(std::string(data, data + size));
}
