#include "driver/run/array_names.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <fnmatch.h>

#include "driver/near_miss.h"

namespace meshloom {
namespace {

bool IsNumber(absl::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

// XLA appends a number to every name to make it unique.
absl::string_view WithoutSerial(absl::string_view name) {
  const size_t dot = name.rfind('.');
  return dot != name.npos && IsNumber(name.substr(dot + 1)) ? name.substr(0, dot) : name;
}

}  // namespace

std::string PlainName(absl::string_view name) {
  std::string plain;
  bool separated = false;
  for (const char c : name) {
    if (!absl::ascii_isalnum(c) && c != '*' && c != '?') {
      separated = !plain.empty();
      continue;
    }
    if (separated) plain += '_';
    plain += c;
    separated = false;
  }
  return plain;
}

std::string ShortList(absl::Span<const std::string> items) {
  constexpr size_t kShown = 12;
  return absl::StrCat(
      absl::StrJoin(items.subspan(0, kShown), ", "),
      items.size() > kShown ? absl::StrCat(" and ", items.size() - kShown, " more") : "");
}

ArrayNames::ArrayNames(absl::Span<const ArraySpec> arrays, absl::string_view prefix)
    : arrays_(arrays), prefix_(prefix) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    by_name_[arrays[i].name].push_back(i);
    plain_names_.push_back(PlainName(WithoutSerial(arrays[i].name)));
    if (!plain_names_.back().empty()) by_plain_name_[plain_names_.back()].push_back(i);
  }
}

std::optional<int64_t> ArrayNames::Position(absl::string_view name) const {
  int64_t position = 0;
  if ((absl::ConsumePrefix(&name, prefix_) || absl::ConsumePrefix(&name, "arr_")) &&
      IsNumber(name) && absl::SimpleAtoi(name, &position)) {
    return position;
  }
  return std::nullopt;
}

const Dims* ArrayNames::Named(absl::string_view name) const {
  if (const auto exact = by_name_.find(name); exact != by_name_.end()) return &exact->second;
  const auto plain = by_plain_name_.find(PlainName(name));
  return plain == by_plain_name_.end() ? nullptr : &plain->second;
}

bool ArrayNames::IsPosition(absl::string_view name) const {
  return Named(name) == nullptr && Position(name);
}

absl::StatusOr<std::optional<int64_t>> ArrayNames::Find(absl::string_view name) const {
  const Dims* found = Named(name);
  const std::optional<int64_t> position = Position(name);
  if (found == nullptr && position && *position < arrays_.size()) return position;
  if (found == nullptr && position) {
    return BadInput("'", name, "' is past the last of the module's ", arrays_.size(),
                    prefix_ == "arg" ? " arguments: " : " results: ",
                    List(Sequence(0, arrays_.size())), prefix_ == "arg" ? kDroppedArguments : "");
  }
  if (found == nullptr) return std::nullopt;
  if (found->size() > 1) {
    return BadInput("'", name, "' could be any of ", List(*found), "; use one of those names");
  }
  return found->front();
}

absl::StatusOr<int64_t> ArrayNames::Get(absl::string_view name) const {
  MESHLOOM_ASSIGN(const std::optional<int64_t> index, Find(name));
  if (!index) return BadInput("nothing in the module is named '", name, "'", Suggest(name));
  return *index;
}

Dims ArrayNames::Matching(absl::string_view pattern) const {
  const auto matches = [](const std::string& glob, const std::string& name) {
    return fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
  };
  const std::string written(pattern);
  const std::string plain = PlainName(pattern);
  // Brackets are part of names such as params['w'], not sets of characters.
  const bool literal_brackets = written.find('[') != written.npos;
  Dims by_name, by_position;
  for (size_t i = 0; i < arrays_.size(); ++i) {
    if (matches(plain, plain_names_[i]) ||
        (!literal_brackets && matches(written, arrays_[i].name))) {
      by_name.push_back(i);
    }
    if (written.starts_with(prefix_) && matches(written, absl::StrCat(prefix_, i)))
      by_position.push_back(i);
  }
  return by_name.empty() ? by_position : by_name;
}

bool ArrayNames::LooksHoisted(int64_t index) const {
  const bool others_have_names = !plain_names_.back().starts_with("Arg_");
  return plain_names_[index] == absl::StrCat("Const_", index) ||
         (others_have_names && plain_names_[index] == absl::StrCat("Arg_", index));
}

bool ArrayNames::HasGaps() const {
  for (size_t i = 0; i < plain_names_.size(); ++i) {
    // JAX calls an argument that has no name Arg_2, and item 2 of a sequence xs_2_.
    const absl::string_view name = WithoutSerial(arrays_[i].name);
    const absl::string_view plain = plain_names_[i];
    const absl::string_view stem = plain.substr(0, plain.rfind('_') + 1);
    size_t number = 0;
    if (!absl::SimpleAtoi(plain.substr(stem.size()), &number) || number == 0) continue;
    if (stem == "Arg_" ? number > i
                       : absl::EndsWith(name, "_") && !absl::EndsWith(name, "__") &&
                             !by_plain_name_.contains(absl::StrCat(stem, number - 1))) {
      return true;
    }
  }
  return false;
}

std::string ArrayNames::List(DimSpan indices) const {
  std::vector<std::string> items;
  for (const int64_t index : indices) items.push_back(Describe(index));
  return ShortList(items);
}

std::string ArrayNames::Describe(int64_t index) const {
  const std::string position = absl::StrCat(prefix_, index);
  const std::string& name = arrays_[index].name;
  return name.empty() || name == position ? position : absl::StrCat(position, " (", name, ")");
}

std::string ArrayNames::Suggest(absl::string_view name) const {
  if (!plain_names_.empty() && plain_names_.back().starts_with("Arg_"))
    return " (StableHLO text has the arguments' names only with as_text(debug_info=True))";
  return Suggestion(PlainName(name), plain_names_);
}

}  // namespace meshloom
