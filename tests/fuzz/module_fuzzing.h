#pragma once

#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>

#include "frontend/read_module.h"
#include "ir/text/parser.h"
#include "ir/text/printer.h"

namespace meshloom {

// Any file is either refused as the input's fault, or gives a module whose printed form is a fixed
// point.
inline int FuzzModule(std::string file) {
  const auto module = ReadModule({"input", std::move(file)});
  if (absl::IsInvalidArgument(module.status()) || absl::IsUnimplemented(module.status())) return 0;
  const std::string printed = module.ok() ? Print(**module) : module.status().ToString();
  const auto again = ParseModule({"printed", printed});
  if (again.ok() && Print(**again) == printed) return 0;
  std::cerr << "Printed as\n"
            << printed << "which reads back as\n"
            << (again.ok() ? Print(**again) : again.status().ToString()) << "\n";
  std::abort();
}

}  // namespace meshloom
