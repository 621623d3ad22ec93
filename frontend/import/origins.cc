#include "frontend/import/origins.h"

#include <utility>

#include <absl/strings/match.h>

#include "ir/limits.h"

namespace meshloom::mlir {

Origins::Summary Origins::Summarize(const Location* location, int depth) {
  if (location == nullptr || depth == 4 * kMaxNesting) return {};
  // The entry comes first, since text can put a location inside itself.
  if (const auto [known, is_new] = summaries_.try_emplace(location); !is_new) return known->second;
  // JAX writes an op's primitive as "name:", around its name.
  Summary summary = {.name = absl::EndsWith(location->name, ":") ? "" : location->name};
  if (!location->file.empty()) summary = {.place = location, .author = AuthorOf(location->file)};
  for (const Location* part : location->parts) {
    const Summary inner = Summarize(part, depth + 1);
    if (summary.name.empty() && !location->is_call) summary.name = inner.name;
    if (inner.author < summary.author) summary = {summary.name, inner.place, inner.author};
  }
  return summaries_[location] = summary;
}

OriginPtr Origins::Of(const Operation& op, const Location* location, std::string instruction) {
  constexpr size_t kLongest = 4096;  // Every instruction gets a copy.
  const auto origin =
      std::make_shared<Origin>(Origin{program_.source, op.line, op.column, std::move(instruction)});
  const Summary summary = Summarize(location, 0);
  origin->op_name = std::string(summary.name.substr(0, kLongest));
  if (summary.place != nullptr) {
    origin->user_file = std::string(summary.place->file.substr(0, kLongest));
    origin->user_line = summary.place->line;
  }
  return origin;
}

}  // namespace meshloom::mlir
