#pragma once

// The exporter's notes on where an instruction came from.

#include <cstdint>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "ir/origin.h"
#include "ir/text/reader.h"

namespace meshloom::text {

// The tables after a module's header, which `stack_frame_id` points into.
class DebugTables {
 public:
  void ReadTables(Reader& in);  // Those that are there.
  void ReadMetadata(Reader& in, Origin& origin) const;

 private:
  struct Location {
    int64_t file = 0;
    int line = 0;
  };

  struct File {
    std::string path;
    Author author = Author::kUnknown;
  };

  void ReadRow(Reader& in, absl::string_view table);
  Author AuthorAt(const Location& location) const;
  void Resolve(int64_t frame, Origin& origin) const;

  absl::flat_hash_map<int64_t, File> files_;
  absl::flat_hash_map<int64_t, Location> locations_;
  // By frame: the innermost place in its stack that is the user's own, or the next best.
  absl::flat_hash_map<int64_t, Location> places_;
};

// Appends ", metadata={...}", if there is any.
void AppendMetadata(const Origin& origin, std::string& out);

}  // namespace meshloom::text
