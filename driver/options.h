#pragma once

// The forms that options take outside the compiler. All follow from the rows of target/options.h.

#include <string>
#include <vector>

#include "ir/status.h"
#include "target/options.h"

namespace meshloom {

std::vector<OptionInfo> AllOptions();
std::string FlagOf(const OptionInfo& option);  // Such as "--memory-limit".

// Sets the option with this keyword, from its value as a flag would be given it.
absl::Status SetOption(CompileOptions& options, absl::string_view name, absl::string_view text);

absl::Status CheckOptions(const CompileOptions& options);

// A protobuf message with a varint field for each option that is not at its default.
std::string SaveOptions(const CompileOptions& options);
absl::StatusOr<CompileOptions> LoadSavedOptions(absl::string_view bytes);

// Between CompileOptions and the API's CompileSettings.
void CopyOptions(const auto& from, auto& to) {
  const auto copy = []<typename T>(const OptionInfo& /*row*/, const auto& source, T& field) {
    field = static_cast<T>(source);
  };
  ForEachOption(copy, from, to);
}

}  // namespace meshloom
