#pragma once

#include <memory>
#include <string>

#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include "ir/text/parser.h"
#include "ir/text/printer.h"

namespace meshloom {

inline std::string Entry(absl::string_view body) {
  return absl::StrCat("ENTRY main {\n", body, "\n}\n");
}

// The parser's message, or "accepted".
inline std::string ErrorOf(absl::string_view text) {
  const auto module = ParseModule({"m.hlo", std::string(text)});
  return module.ok() ? "accepted" : std::string(module.status().message());
}

// Null, and a failed test, if `text` does not parse.
inline std::unique_ptr<Module> Parsed(absl::string_view text) {
  auto module = ParseModule({"m.hlo", std::string(text)});
  if (module.ok()) return *std::move(module);
  ADD_FAILURE() << module.status().message();
  return nullptr;
}

// How `text` prints. Also checks that the printed text is a fixed point.
inline std::string Reprinted(absl::string_view text) {
  const std::unique_ptr<Module> module = Parsed(text);
  if (module == nullptr) return "";
  const std::string printed = Print(*module);
  if (const std::unique_ptr<Module> again = Parsed(printed)) {
    EXPECT_EQ(Print(*again), printed);
  }
  return printed;
}

}  // namespace meshloom
