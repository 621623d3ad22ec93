// The file is a FlatBuffer with no mark of its own, so it is known by the bytecode that it points
// to.

#include "frontend/bytecode/jax_export.h"

#include <cstring>

#include "frontend/bytecode/bytecode.h"

namespace meshloom::mlir {
namespace {

// Positions in JAX's table `Exported`.
constexpr int kPlatformsField = 9;
constexpr int kModuleField = 13;

// What lies outside the file reads as zero.
class FlatBuffer {
 public:
  explicit FlatBuffer(absl::string_view file) : file_(file) {}

  template <typename T>
  int64_t Read(int64_t at) const {
    T value = 0;
    if (at >= 0 && at + sizeof(T) <= file_.size())
      std::memcpy(&value, file_.data() + at, sizeof(T));
    return value;
  }

  int64_t Follow(int64_t at) const { return at + Read<uint32_t>(at); }

  // Where a vector of the root table starts, with its length; or -1.
  int64_t Vector(int field) const {
    const int64_t table = Follow(0), slots = table - Read<int32_t>(table), slot = 4 + 2 * field;
    const int64_t offset = slot < Read<uint16_t>(slots) ? Read<uint16_t>(slots + slot) : 0;
    return offset != 0 ? Follow(table + offset) : -1;
  }

  absl::string_view Bytes(int64_t vector) const {
    return vector >= 0 && vector + 4 <= file_.size()
               ? file_.substr(vector + 4, Read<uint32_t>(vector))
               : "";
  }

 private:
  absl::string_view file_;
};

}  // namespace

std::optional<Export> FindExport(absl::string_view file) {
  const FlatBuffer buffer(file);
  const absl::string_view bytecode = buffer.Bytes(buffer.Vector(kModuleField));
  if (!IsBytecode(bytecode)) return std::nullopt;
  constexpr int64_t kMostPlatforms = 16;
  const int64_t platforms = buffer.Vector(kPlatformsField);
  for (const absl::string_view wanted : {"cpu", "cuda"}) {
    for (int64_t i = 0; i < buffer.Read<uint32_t>(platforms) && i < kMostPlatforms; ++i) {
      if (buffer.Bytes(buffer.Follow(platforms + 4 + 4 * i)) == wanted) return Export{bytecode, i};
    }
  }
  return Export{bytecode};
}

}  // namespace meshloom::mlir
