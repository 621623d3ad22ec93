#pragma once

// Recipes for arguments that no file gives.

#include <cstdint>
#include <string>

#include "ir/status.h"
#include "ir/values/literal.h"
#include "ir/values/random_literal.h"

namespace meshloom {

struct Fill {
  enum class Kind : uint8_t { kConstant, kUniform, kNormal, kIntegers };

  std::string pattern;
  Kind kind = Kind::kConstant;
  double first = 0;  // The constant, the low end or the mean.
  double second = 0;

  // Whether arrays of `type` can hold the recipe's values.
  bool Suits(ElementType type) const;
  Literal Make(const Shape& shape, Random& random) const;
};

// PATTERN=RECIPE, where a recipe is zeros, ones, a number, uniform[:LOW,HIGH],
// normal[:MEAN,DEVIATION] or int:LOW,HIGH. HIGH is left out of a range, as in NumPy.
absl::StatusOr<Fill> ParseFill(absl::string_view text);

}  // namespace meshloom
