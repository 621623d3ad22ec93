#include "ir/text/hints.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

namespace meshloom::text {
namespace {

// A hint is one of some words, in the order of its enum, or else a number in a range.
struct HintSyntax {
  absl::string_view key;
  absl::Span<const absl::string_view> words;
  int64_t low = 0;
  int64_t high = INT64_MAX;
  bool is_strict = false;  // Any other value is an error, and is not just passed over.
};

void ForEachHint(auto& hints, auto visit) {
  visit(HintSyntax{.key = "xla.sdy.sharding_group_id", .low = INT64_MIN}, hints.sharding_group);
  visit(HintSyntax{.key = "xla.sdy.allowed_direction", .high = 3}, hints.allowed_directions);
  visit(HintSyntax{.key = "_xla_collective_matmul",
                   .words = {"always", "none", "lhs_ag", "rhs_ag", "rs"}},
        hints.windowing);
  visit(
      HintSyntax{
          .key = "meshloom_direction", .words = {"forward", "bidirectional"}, .is_strict = true},
      hints.ring_direction);
  visit(HintSyntax{.key = "meshloom_chunks", .low = 1, .high = 64, .is_strict = true},
        hints.ring_chunks);
  visit(HintSyntax{.key = "meshloom_widened", .words = {"false", "true"}}, hints.widened);
  visit(HintSyntax{.key = "meshloom_repeated", .words = {"false", "true"}}, hints.repeated);
  visit(HintSyntax{.key = "meshloom_windowed", .high = INT32_MAX}, hints.windowed);
}

absl::StatusOr<int64_t> ParseHint(const HintSyntax& syntax, absl::string_view text) {
  if (!syntax.words.empty()) {
    const auto* word = std::ranges::find(syntax.words, text);
    if (word != syntax.words.end()) return word - syntax.words.begin();
    return BadInput(syntax.key, " must be \"", absl::StrJoin(syntax.words, "\" or \""), "\"");
  }
  // MLIR follows a number with its type.
  int64_t number = 0;
  const bool parsed = absl::SimpleAtoi(text.substr(0, text.find(" :")), &number);
  if (parsed && number >= syntax.low && number <= syntax.high) return number;
  return BadInput(syntax.key, " must be a number from ", syntax.low, " to ", syntax.high);
}

}  // namespace

absl::Status TakeHints(FrontendAttributes& attributes, Hints& hints) {
  absl::Status status;
  ForEachHint(hints, [&]<typename T>(const HintSyntax& syntax, std::optional<T>& hint) {
    const std::string* text = FindAttribute(attributes, syntax.key);
    if (text == nullptr) return;
    const absl::StatusOr<int64_t> number = ParseHint(syntax, *text);
    if (!number.ok()) return status.Update(syntax.is_strict ? number.status() : absl::OkStatus());
    hint = static_cast<T>(*number);
    std::erase_if(attributes, [&](const auto& entry) { return entry.first == syntax.key; });
  });
  return status;
}

FrontendAttributes WithHints(FrontendAttributes attributes, const Hints& hints) {
  ForEachHint(hints, [&](const HintSyntax& syntax, const auto& hint) {
    if (!hint) return;
    const auto number = static_cast<int64_t>(*hint);
    attributes.emplace_back(syntax.key, syntax.words.empty() ? absl::StrCat(number)
                                                             : std::string(syntax.words[number]));
  });
  return attributes;
}

}  // namespace meshloom::text
