#pragma once

#include <cstdint>
#include <utility>

#include "ir/status.h"

namespace meshloom::mlir {

// Reads a part of a file. Its cursors share one status. Once that is an error every read gives zero
// or nothing, so loops end.
class Cursor {
 public:
  struct Flagged {
    uint64_t value;
    bool flag;
  };

  Cursor(absl::string_view bytes, absl::Status& status) : bytes_(bytes), status_(&status) {}

  bool ok() const { return status_->ok(); }
  bool empty() const { return bytes_.empty() || !ok(); }
  const char* position() const { return bytes_.data(); }
  void Fail(const absl::Status& status) { status_->Update(status); }
  void Damaged(absl::string_view how) { Fail(BadInput("the bytecode is damaged: ", how)); }

  absl::string_view Bytes(uint64_t count) {
    if (count > bytes_.size())
      Fail(BadInput(
          "the bytecode ends too soon; if the file is truncated, export or copy it again"));
    if (!ok()) return {};
    return std::exchange(bytes_, bytes_.substr(count)).substr(0, count);
  }
  absl::string_view Rest() { return Bytes(bytes_.size()); }
  absl::string_view Blob() { return Bytes(Number()); }
  absl::string_view UpToNull() {
    const absl::string_view text = Bytes(bytes_.find('\0'));
    Byte();
    return text;
  }
  uint8_t Byte() { return static_cast<uint8_t>(LittleEndian(1)); }

  // The first byte's trailing zeros count the bytes after it.
  uint64_t Number() {
    const uint64_t first = Byte();
    if (first == 0) return LittleEndian(8);
    const int more = __builtin_ctzll(first);
    return (first | LittleEndian(more) << 8) >> (more + 1);
  }
  Flagged FlaggedNumber() {
    const uint64_t number = Number();
    return {number >> 1, (number & 1) != 0};
  }
  int64_t SignedNumber() {
    const auto [half, is_negative] = FlaggedNumber();
    return static_cast<int64_t>(is_negative ? ~half : half);
  }

  // Of things that take at least a byte each, so that it is safe to allocate for.
  uint64_t Count() { return Bounded(Number(), bytes_.size() + 1); }
  uint64_t Bounded(uint64_t number, uint64_t limit) {
    if (number >= limit) Damaged("a count or an index is out of range");
    return ok() ? number : 0;
  }

 private:
  uint64_t LittleEndian(int count) {
    uint64_t value = 0;
    int shift = 0;
    for (const char byte : Bytes(count))
      value |= uint64_t{static_cast<uint8_t>(byte)} << std::exchange(shift, shift + 8);
    return value;
  }

  absl::string_view bytes_;
  absl::Status* status_;
};

}  // namespace meshloom::mlir
