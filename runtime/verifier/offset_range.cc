#include "runtime/verifier/offset_range.h"

#include <algorithm>
#include <initializer_list>

#include "ir/limits.h"

namespace meshloom::host_rules {
namespace {

using Kind = HostExpr::Kind;
__extension__ using Wide = __int128;

// No run gets this far.
constexpr int64_t kUnknownTrips = int64_t{1} << 40;
constexpr int64_t kMaxPointsTried = 1 << 22;

struct Range {
  Wide low = INT64_MIN;
  Wide high = INT64_MAX;
};

// Everything, if a value would wrap around.
Range Spanning(std::initializer_list<Wide> values) {
  const auto [low, high] = std::minmax(values);
  return low < INT64_MIN || high > INT64_MAX ? Range() : Range{low, high};
}

const LoopScope* LoopOf(const HostExpr& counter, absl::Span<const LoopScope> loops) {
  const auto* loop = std::ranges::find(loops, counter.value(), &LoopScope::counter);
  return loop == loops.end() ? nullptr : loop;
}

Range Combine(Kind kind, const Range& a, const Range& b) {
  switch (kind) {
    case Kind::kAdd:
      return Spanning({a.low + b.low, a.high + b.high});
    case Kind::kSubtract:
      return Spanning({a.low - b.high, a.high - b.low});
    case Kind::kMultiply:
      return Spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case Kind::kDivide:
      if (b.low <= 0 && b.high >= 0) return {};
      return Spanning({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
    case Kind::kRemainder:
      if (b.low <= 0) return {};
      return {std::clamp<Wide>(a.low, 1 - b.high, 0), std::clamp<Wide>(a.high, 0, b.high - 1)};
    case Kind::kMinimum:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    default:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
  }
}

Range RangeOf(const HostExpr& expr, absl::Span<const LoopScope> loops) {
  if (expr.kind() == Kind::kConstant) return {expr.value(), expr.value()};
  if (expr.kind() == Kind::kDeviceTable) {
    const auto [low, high] = std::ranges::minmax(expr.table());
    return {low, high};
  }
  if (expr.kind() == Kind::kCounter) {
    return {0, std::max<int64_t>(LoopOf(expr, loops)->trips.value_or(kUnknownTrips) - 1, 0)};
  }
  return Combine(expr.kind(), RangeOf(expr.operand(0), loops), RangeOf(expr.operand(1), loops));
}

// Ranges miss that two operands move together, as in i - i % 4; trying every point does not.
std::optional<Range> RangeOfEveryPoint(const HostExpr& expr, int64_t device_count,
                                       absl::Span<const LoopScope> loops) {
  Dims sizes = {expr.DependsOnDevice() ? device_count : 1};
  Dims counters;
  for (const LoopScope& loop : loops) {
    sizes.push_back(std::clamp<int64_t>(loop.trips.value_or(kUnknownTrips), 1, kUnknownTrips));
    counters.resize(std::max<size_t>(counters.size(), loop.counter + 1));
  }
  if (CappedProduct(sizes) > kMaxPointsTried) return std::nullopt;
  Range range = {INT64_MAX, INT64_MIN};
  Dims point(sizes.size());
  do {
    for (size_t i = 0; i < loops.size(); ++i) counters[loops[i].counter] = point[i + 1];
    const Wide value = expr.Evaluate(point[0], counters);
    range = {std::min(range.low, value), std::max(range.high, value)};
  } while (NextIndex(point, sizes));
  return range;
}

}  // namespace

bool IsWellFormed(const HostExpr& expr, int64_t device_count, absl::Span<const LoopScope> loops) {
  if (expr.kind() == Kind::kConstant) return true;
  if (expr.kind() == Kind::kDeviceTable) return expr.table().size() == device_count;
  if (expr.kind() == Kind::kCounter) return LoopOf(expr, loops) != nullptr;
  return IsWellFormed(expr.operand(0), device_count, loops) &&
         IsWellFormed(expr.operand(1), device_count, loops);
}

std::pair<int64_t, int64_t> Extremes(const HostExpr& expr, int64_t device_count,
                                     absl::Span<const LoopScope> loops) {
  const Range range = RangeOfEveryPoint(expr, device_count, loops).value_or(RangeOf(expr, loops));
  return {range.low, range.high};
}

bool StaysWithin(const HostExpr& expr, int64_t highest, int64_t device_count,
                 absl::Span<const LoopScope> loops) {
  const Range range = RangeOf(expr, loops);
  if (range.low >= 0 && range.high <= highest) return true;
  if (!expr.DependsOnCounters()) return false;
  const auto [low, high] = Extremes(expr, device_count, loops);
  return low >= 0 && high <= highest;
}

}  // namespace meshloom::host_rules
