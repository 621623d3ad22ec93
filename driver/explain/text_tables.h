#pragma once

#include <string>

#include <absl/types/span.h>

#include "driver/explain/explanation.h"

namespace meshloom {

// `text` and a newline. Names come from the module, and must not steer the terminal.
std::string Line(const std::string& text);

// Tables of the text report, with the first `limit` of `rows`.
std::string CollectiveTable(absl::Span<const Finding> rows, size_t limit);
std::string HostCopyTable(absl::Span<const Finding> rows, size_t limit);
std::string HolderTable(absl::Span<const Finding> rows, size_t limit);
std::string SavingTable(const std::string& summary, absl::Span<const Finding> rows, size_t limit);
std::string WorkTable(absl::Span<const Finding> rows, size_t limit);
std::string RemarkTable(absl::Span<const Finding> rows, size_t limit);

}  // namespace meshloom
