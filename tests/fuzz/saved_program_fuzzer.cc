// No bytes crash the reader of saved programs or the host verifier, and a program that they accept
// can be printed, counted and saved again.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

#include <zlib.h>

#include "driver/json_reports.h"
#include "driver/saved/saved_program.h"
#include "runtime/host/printer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string bytes(data, data + size);
  // A right checksum lets mutations reach the decoder.
  constexpr size_t kPreambleBytes = 16;
  if (size >= kPreambleBytes) {
    const uint32_t checksum = crc32_z(0, data + kPreambleBytes, size - kPreambleBytes);
    std::memcpy(&bytes[kPreambleBytes - sizeof checksum], &checksum, sizeof checksum);
  }
  const auto saved = meshloom::ParseSavedProgram(bytes);
  if (!saved.ok() || !saved->program) return 0;
  meshloom::Print(saved->program->host);
  meshloom::StatisticsJson(*saved->program, {});
  if (!meshloom::SerializeProgram(*saved->program).ok()) std::abort();
  return 0;
}
