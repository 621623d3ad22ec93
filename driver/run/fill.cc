#include "driver/run/fill.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "driver/near_miss.h"

namespace meshloom {
namespace {

struct Recipe {
  absl::string_view name;
  Fill::Kind kind;
  int arity;
  bool has_defaults;
  double first = 0;
  double second = 0;
};

constexpr Recipe kRecipes[] = {
    {"zeros", Fill::Kind::kConstant, 0, true},
    {"ones", Fill::Kind::kConstant, 0, true, 1},
    {"constant", Fill::Kind::kConstant, 1, false},
    {"uniform", Fill::Kind::kUniform, 2, true, 0, 1},
    {"normal", Fill::Kind::kNormal, 2, true, 0, 1},
    {"int", Fill::Kind::kIntegers, 2, false},
    {"randint", Fill::Kind::kIntegers, 2, false},
};

constexpr absl::string_view kUsage =
    "; a recipe is zeros, ones, a number, uniform[:LOW,HIGH], normal[:MEAN,DEVIATION] or "
    "int:LOW,HIGH";

// Past this, doubles skip integers.
constexpr double kLargestExactInteger = 9007199254740991.0;

bool IsExactInteger(double value) {
  return value == std::trunc(value) && std::abs(value) <= kLargestExactInteger;
}

bool Holds(ElementType type, double value) {
  return IsExactInteger(value) && value >= Literal::Lowest(type).GetDouble(0) &&
         value <= Literal::Highest(type).GetDouble(0);
}

absl::Status CheckNumbers(const Fill& fill) {
  if (fill.kind == Fill::Kind::kConstant) return absl::OkStatus();
  if (!std::isfinite(fill.first) || !std::isfinite(fill.second)) {
    return BadInput("its numbers must be finite");
  }
  if (fill.kind == Fill::Kind::kNormal) {
    return fill.second < 0 ? BadInput("the deviation is negative") : absl::OkStatus();
  }
  if (fill.kind == Fill::Kind::kIntegers &&
      !(IsExactInteger(fill.first) && IsExactInteger(fill.second))) {
    return BadInput("its ends must be whole numbers below 2^53");
  }
  return fill.first < fill.second ? absl::OkStatus()
                                  : BadInput("the range is empty; HIGH is not part of it");
}

absl::StatusOr<Fill> ParseRecipe(absl::string_view text) {
  if (double value = 0; absl::SimpleAtod(text, &value)) return Fill{.first = value};
  const std::vector<std::string> words = absl::StrSplit(
      absl::StrReplaceAll(text, {{"..", ","}}), absl::ByAnyChar(":,() "), absl::SkipEmpty());
  const std::string name = words.empty() ? "" : words[0];
  const auto* recipe = std::ranges::find(kRecipes, absl::string_view(name), &Recipe::name);
  if (recipe == std::end(kRecipes)) {
    std::vector<std::string> known;
    for (const Recipe& row : kRecipes) known.emplace_back(row.name);
    return BadInput("there is no recipe '", name, "'", Suggestion(name, known), kUsage);
  }
  Fill fill = {.kind = recipe->kind, .first = recipe->first, .second = recipe->second};
  if (words.size() == 1 && recipe->has_defaults) return fill;
  if (words.size() != recipe->arity + 1 || !absl::SimpleAtod(words[1], &fill.first) ||
      (recipe->arity == 2 && !absl::SimpleAtod(words[2], &fill.second))) {
    return BadInput("'", name, "' has the wrong numbers", kUsage);
  }
  MESHLOOM_TRY(CheckNumbers(fill));
  return fill;
}

}  // namespace

bool Fill::Suits(ElementType type) const {
  if (IsInexact(type)) return true;
  if (kind == Kind::kConstant) return Holds(type, first);
  return kind == Kind::kIntegers && Holds(type, first) && Holds(type, second - 1);
}

Literal Fill::Make(const Shape& shape, Random& random) const {
  switch (kind) {
    case Kind::kConstant:
      return ConstantLiteral(shape, first);
    case Kind::kUniform:
      return UniformLiteral(shape, first, second, random);
    case Kind::kNormal:
      return NormalLiteral(shape, first, second, random);
    default:
      return IntegerLiteral(shape, first, second - 1, random);
  }
}

absl::StatusOr<Fill> ParseFill(absl::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == text.npos || equals == 0) {
    return BadInput("--fill=", text, ": write --fill=NAME=RECIPE, or --fill='*=RECIPE' for all",
                    kUsage);
  }
  absl::StatusOr<Fill> fill = ParseRecipe(text.substr(equals + 1));
  if (!fill.ok()) return BadInput("--fill=", text, ": ", fill.status().message());
  fill->pattern = std::string(text.substr(0, equals));
  return fill;
}

}  // namespace meshloom
