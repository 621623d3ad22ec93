#pragma once

// Reading and writing whole files. The path "-" means standard input or output.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <absl/strings/string_view.h>
#include <absl/types/span.h>

#include "ir/status.h"

namespace meshloom {

// Bytes that stay valid while any copy of `data` does.
struct SharedBytes {
  std::shared_ptr<std::byte> data;
  size_t size = 0;

  static SharedBytes Own(std::string bytes);
  SharedBytes Slice(size_t offset, size_t count) const;
  absl::string_view text() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

// The file's end must come within `max_bytes`.
absl::StatusOr<SharedBytes> ReadFile(const std::string& path, int64_t max_bytes);

// Maps a regular file, so that only the pages that are used are read, and reads anything else, such
// as a pipe. Copy what is needed soon: the bytes follow the file, and raise SIGBUS if it shrinks.
absl::StatusOr<SharedBytes> MapFile(const std::string& path, int64_t max_piped_bytes);

// Whether writing one path would replace what the other holds, or is to hold.
bool IsSameFile(const std::string& a, const std::string& b);

// Writes the pieces one after another. The file appears whole or not at all: after a failure or an
// interrupt, an existing one is as it was.
absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> pieces);

// With any missing parents.
absl::Status CreateFolder(const std::string& path);

// Says now, before a long run, if WriteFile is bound to fail.
absl::Status CheckWritable(const std::string& path);

}  // namespace meshloom
