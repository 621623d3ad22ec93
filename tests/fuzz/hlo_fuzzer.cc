// Any text is either refused, or gives a module whose printed form is a fixed point.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>

#include "ir/text/parser.h"
#include "ir/text/printer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto module = meshloom::ParseModule({"input", std::string(data, data + size)});
  if (!module.ok()) return 0;
  const std::string printed = meshloom::Print(**module);
  const auto again = meshloom::ParseModule({"printed", printed});
  if (again.ok() && meshloom::Print(**again) == printed) return 0;
  std::cerr << "Printed as\n"
            << printed << "which reads back as\n"
            << (again.ok() ? meshloom::Print(**again) : again.status().ToString()) << "\n";
  std::abort();
}
