#pragma once

// How exactly a dot or convolution asks to be computed.

#include <cstdint>
#include <optional>

#include <absl/strings/string_view.h>
#include <absl/types/span.h>

#include "ir/values/element_type.h"

namespace meshloom {

// The strictest that either operand asks for.
enum class OperandPrecision : uint8_t { kDefault, kHigh, kHighest };

// A position in DotAlgorithms().
enum class DotAlgorithm : uint8_t { kUnset };

struct DotAlgorithmInfo {
  absl::string_view name;
  std::optional<ElementType> operands;  // What they are rounded to.
  std::optional<ElementType> sum;       // What the sum is rounded to, on its way to the result.
  bool tf32 = false;                    // The operands keep only TF32's bits.
};
absl::Span<const DotAlgorithmInfo> DotAlgorithms();

inline constexpr int kTf32ExponentBits = 8;
inline constexpr int kTf32MantissaBits = 10;

struct DotPrecision {
  OperandPrecision operands = OperandPrecision::kDefault;
  DotAlgorithm algorithm = DotAlgorithm::kUnset;

  const DotAlgorithmInfo& info() const { return DotAlgorithms()[static_cast<int>(algorithm)]; }
  // Whether f32 operands may be multiplied as TF32. `by_default` is for a dot with no wish.
  bool AllowsTf32(bool by_default) const;

  static void Fields(auto& self, auto&& visit) {
    visit("operand_precision", self.operands);
    visit("algorithm", self.algorithm);
  }
  bool operator==(const DotPrecision&) const = default;
};

}  // namespace meshloom
