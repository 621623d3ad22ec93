#pragma once

// Files as people save them, and files that are not modules at all.

#include <string>

#include "ir/origin.h"

namespace meshloom::text {

// UTF-8 without a byte-order mark, from that or from UTF-16.
std::string Decode(std::string bytes);

// If `source`, which failed to parse, is recognizably something else: what, and what to do.
absl::Status DiagnoseNearMiss(const SourceText& source);

}  // namespace meshloom::text
