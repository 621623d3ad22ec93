#include "ir/origin.h"

#include <algorithm>

#include <absl/strings/cord.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

namespace meshloom {
namespace {

constexpr absl::string_view kLocatedPayload = "meshloom/located";
// Bytes shown on each side of the column: lines in dumps run to megabytes.
constexpr size_t kContext = 100;

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

absl::string_view LineOf(absl::string_view text, int number) {
  for (int line = 1; line < number; ++line) {
    const size_t end = text.find('\n');
    if (end == text.npos) return {};
    text.remove_prefix(end + 1);
  }
  text = text.substr(0, text.find('\n'));
  if (!text.empty() && text.back() == '\r') text.remove_suffix(1);
  return text;
}

// The part of `line` around byte `at`, and a caret beneath.
std::string Excerpt(absl::string_view line, size_t at) {
  size_t begin = at > kContext ? at - kContext : 0;
  size_t end = std::min(line.size(), begin + 2 * kContext);
  while (begin < at && !StartsCharacter(line[begin])) ++begin;
  while (end > at && end < line.size() && !StartsCharacter(line[end])) --end;

  std::string shown = begin > 0 ? "..." : "";
  std::string indent(shown.size(), ' ');
  for (size_t i = begin; i < end; ++i) {
    const bool is_control = static_cast<unsigned char>(line[i]) < ' ' && line[i] != '\t';
    shown += is_control ? '?' : line[i];
    if (i < at && StartsCharacter(line[i])) indent += line[i] == '\t' ? '\t' : ' ';
  }
  return absl::StrCat(shown, end < line.size() ? "..." : "", "\n", indent, "^");
}

std::string InText(const Origin& origin, absl::string_view message) {
  const absl::string_view line = LineOf(origin.source->text, origin.line);
  const size_t at = std::min<size_t>(std::max(origin.column, 1) - 1, line.size());
  // Editors count characters, and origins count bytes.
  const int64_t column = 1 + std::count_if(line.begin(), line.begin() + at, StartsCharacter);
  return absl::StrCat(origin.source->path, ":", origin.line, ":", column, ": error: ", message,
                      "\n", Excerpt(line, at));
}

}  // namespace

Author AuthorOf(absl::string_view file) {
  const auto has_any = [&](std::initializer_list<absl::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return absl::StrContains(file, part); });
  };
  if (file.empty()) return Author::kUnknown;
  if (has_any({"/flax/core/", "/flax/linen/", "/flax/nnx/", "/jax/_src/", "/jax/experimental/",
               "/optax/", "/haiku/_src/", "/chex/_src/", "/equinox/", "/meshloom/_", "<frozen "})) {
    return Author::kFramework;
  }
  if (has_any({"/site-packages/", "/dist-packages/"})) return Author::kInstalledPackage;
  return has_any({"/lib/python3"}) ? Author::kFramework : Author::kUser;
}

std::string PlaceOf(const Origin& origin) {
  if (origin.line == 0) return absl::StrCat(origin.source->path, ": op ", origin.instruction);
  return absl::StrCat(origin.source->path, ":", origin.line, ":", origin.column);
}

absl::Status Locate(const OriginPtr& origin, const absl::Status& status) {
  if (status.ok() || origin == nullptr || origin->source == nullptr ||
      status.GetPayload(kLocatedPayload).has_value()) {
    return status;
  }
  std::string message = origin->line > 0
                            ? InText(*origin, status.message())
                            : absl::StrCat(PlaceOf(*origin), ": error: ", status.message());
  if (!origin->user_file.empty()) {
    absl::StrAppend(&message, "\nnote: traced from ", origin->user_file, ":", origin->user_line);
  }
  absl::Status located(status.code(), message);
  located.SetPayload(kLocatedPayload, absl::Cord());
  return located;
}

}  // namespace meshloom
