#pragma once

// The `HloModule` line.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/text/placement.h"
#include "ir/text/reader.h"

namespace meshloom::text {

// What the header says about the entry computation, which comes later in the text.
struct Header {
  struct Alias {
    size_t offset = 0;
    Dims argument;               // A parameter's number, then a path through its tuples.
    std::optional<Dims> result;  // A path through the root's tuples.
  };

  size_t offset = 0;
  bool promises_entry = false;  // XLA wrote it, and so also marked a computation as ENTRY.
  std::vector<Alias> aliases;
  Dims host_arguments;
  Dims host_results;
  Dims complex_arguments;
  Dims complex_results;
};

// Reads the header, if there is one, into `module`.
Header ReadHeader(Reader& in, PlacementReader& placement, Module& module);
// Applies the rest, once `module` has its entry.
void ApplyHeader(Reader& in, const Header& header, Module& module);

// Appends nothing for a module that has no name and only defaults.
void AppendHeader(const Module& module, std::string& out);

// `hint` with its other characters replaced, so that it reads as a name.
std::string AsName(absl::string_view hint);

}  // namespace meshloom::text
