#include "driver/units.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "driver/near_miss.h"

namespace meshloom {
namespace {

// Each unit is 1000 of the one before.
std::string Scaled(double value, absl::Span<const char* const> units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  return value >= 999.5 ? absl::StrFormat("%.0f %s", value, units[unit])
                        : absl::StrFormat("%.3g %s", value, units[unit]);
}

}  // namespace

std::string CountText(int64_t count) {
  std::string text = absl::StrCat(count);
  for (int at = static_cast<int>(text.size()) - 3; at > (count < 0 ? 1 : 0); at -= 3) {
    text.insert(at, ",");
  }
  return text;
}

std::string BytesText(double bytes) {
  return Scaled(bytes, {"B", "kB", "MB", "GB", "TB", "PB", "EB"});
}

std::string FlopsText(double flops) {
  return Scaled(flops, {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP", "EFLOP"});
}

std::string SecondsText(double seconds) { return Scaled(seconds * 1e6, {"us", "ms", "s"}); }

std::string Counted(int64_t count, absl::string_view noun) {
  return absl::StrCat(CountText(count), " ", noun, count == 1 ? "" : "s");
}

absl::StatusOr<int64_t> ParseBytes(absl::string_view text) {
  if (int64_t exact = 0; absl::SimpleAtoi(text, &exact) && exact >= 0) return exact;
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  absl::string_view number = absl::StripSuffix(lower, "b");
  const double base = absl::ConsumeSuffix(&number, "i") ? 1024 : 1000;
  const size_t prefix =
      number.empty() ? absl::string_view::npos : absl::string_view("kmgt").find(number.back());
  const int power = prefix == absl::string_view::npos ? 0 : prefix + 1;
  number.remove_suffix(power == 0 ? 0 : 1);
  double value = 0;
  const double bytes = absl::SimpleAtod(number, &value) ? value * std::pow(base, power) : -1;
  if (!(bytes >= 0 && bytes < 9e18)) {
    return BadInput("'", text, "' is not a size; write it as in 500000, 1.5GB or 80GiB");
  }
  return std::llround(bytes);
}

absl::StatusOr<int64_t> ParseInteger(absl::string_view text, int64_t low, int64_t high) {
  int64_t number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= low && number <= high) return number;
  return BadInput("'", text, "' is not a whole number from ", low, " to ", high);
}

absl::StatusOr<int64_t> ParseChoice(absl::string_view text, const std::vector<std::string>& words) {
  const auto word = std::ranges::find(words, text);
  if (word != words.end()) return word - words.begin();
  return BadInput("'", text, "'", Suggestion(text, words), " is not one of ",
                  absl::StrJoin(words, ", "));
}

}  // namespace meshloom
