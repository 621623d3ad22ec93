#pragma once

// The largest input that meshloom accepts. docs/input.md states these to users.

#include <cstdint>

#include "ir/status.h"
#include "ir/values/shape.h"

namespace meshloom {

inline constexpr int64_t kMaxTextBytes = int64_t{1} << 30;
// Of brackets in the text, of tuples, and of computations that call each other. Code may recurse
// over any of the three.
inline constexpr int kMaxNesting = 128;
inline constexpr int64_t kMaxRank = 64;
// Of one array. It also bounds every integer attribute, so sums of a few of them cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 50;
inline constexpr int64_t kMaxTupleElements = int64_t{1} << 20;  // Counting nested ones.
inline constexpr int64_t kMaxDevices = int64_t{1} << 16;
// Summed over the different shardings and groups of a module, each of which lists its devices.
inline constexpr int64_t kMaxListedDevices = int64_t{1} << 24;
inline constexpr int64_t kMaxFftLength = int64_t{1} << 27;     // A transform has a table as long.
inline constexpr int64_t kMaxInstructions = int64_t{1} << 22;  // Also once calls are inlined.

// Arithmetic on sizes that are not negative. A result past kMaxElements comes out as one more than
// it, which CheckLimits refuses.
int64_t CappedSum(int64_t a, int64_t b);
int64_t CappedProduct(int64_t a, int64_t b);
int64_t CappedProduct(DimSpan values);

absl::Status CheckLimits(const Shape& shape);

}  // namespace meshloom
