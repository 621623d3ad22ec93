#pragma once

// Bounds on the small integers that quantized weights are unpacked into.

#include <cstdint>
#include <optional>

#include "runtime/kernel/tile_program.h"

namespace meshloom {

// Inclusive.
struct IntegerRange {
  int64_t low = 0;
  int64_t high = 0;

  bool Within(const IntegerRange& other) const { return low >= other.low && high <= other.high; }
};

// Nothing but for integers of up to 32 bits.
std::optional<IntegerRange> RangeOf(ElementType type);

// The same for a value, given those of the values before it. A load counts as any of its type.
std::optional<IntegerRange> RangeOf(const Value& value,
                                    absl::Span<const std::optional<IntegerRange>> earlier);

// The integers that a float type holds, with none missing in between.
constexpr IntegerRange IntegersIn(ElementType type) {
  const int64_t limit = int64_t{2} << FormatOf(type).mantissa_bits;
  return {-limit, limit};
}

}  // namespace meshloom
