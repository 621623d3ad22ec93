#pragma once

#include <memory>
#include <string>

#include <absl/status/status.h>
#include <absl/strings/string_view.h>

namespace meshloom {

// A module's text or bytecode, and the name to call it by in messages.
struct SourceText {
  std::string path;
  std::string text;
};

// Where an instruction came from. Whatever a pass makes from an instruction inherits its origin.
struct Origin {
  std::shared_ptr<const SourceText> source;  // Null for a graph built in code.
  int line = 0;                              // Zero in bytecode.
  int column = 0;                            // In bytecode, the op's number.
  std::string instruction;                   // Its name in the text.

  // From the exporter's metadata, when present.
  std::string op_name;
  std::string user_file;
  int user_line = 0;

  // Of a collective: why it exists, and the mesh axes that it runs along.
  std::string cause;
  std::string axes;

  bool multiplies_terms = false;  // It is the multiply of a dot that became a reduction.
};
using OriginPtr = std::shared_ptr<const Origin>;

// Whose code a Python file is, from the most telling place to point a user at to the least.
enum class Author : uint8_t { kUser, kInstalledPackage, kFramework, kUnknown };
Author AuthorOf(absl::string_view file);

// "FILE:LINE:COLUMN", or "FILE: op NAME" in bytecode. `origin` has a source.
std::string PlaceOf(const Origin& origin);

// Turns the message of an error into "FILE:LINE:COLUMN: error: message", followed by the offending
// line and a caret. An error that already has a position, or a null origin, passes through.
absl::Status Locate(const OriginPtr& origin, const absl::Status& status);

}  // namespace meshloom
