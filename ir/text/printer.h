#pragma once

#include <string>

#include "ir/graph.h"

namespace meshloom {

struct PrintOptions {
  bool metadata = true;
};

// HLO text. Parsing it and printing again gives the same text.
std::string Print(const Module& module, const PrintOptions& options = {});

}  // namespace meshloom
