// Seeded properties of host expressions and of coverage, against brute force.

#include <algorithm>
#include <deque>
#include <set>
#include <vector>

#include <gtest/gtest.h>

#include "ir/values/random_literal.h"
#include "ir/values/strided_copy.h"
#include "runtime/verifier/coverage.h"
#include "runtime/verifier/offset_range.h"

namespace meshloom {
namespace {

constexpr int kDevices = 3;
constexpr int kTrips = 5;

// An expression, and its value on each device and trip.
struct Sampled {
  HostExpr expr;
  Dims values;
};

Sampled RandomExpr(Random& random, int depth) {
  Sampled result;
  if (depth == 0 || random.Integer(0, 4) == 0) {
    const Dims table = {2 * random.Integer(-2, 3), 4 * random.Integer(0, 2), 2};
    const int64_t leaf = random.Integer(0, 2);
    const int64_t constant = random.Integer(-1, 4);
    result.expr =
        std::vector<HostExpr>{constant, HostExpr::DeviceTable(table), HostExpr::Counter(0)}[leaf];
    for (int i = 0; i < kDevices * kTrips; ++i) {
      result.values.push_back(Dims{constant, table[i / kTrips], i % kTrips}[leaf]);
    }
    return result;
  }
  const Sampled a = RandomExpr(random, depth - 1);
  const Sampled b = RandomExpr(random, depth - 1);
  const int64_t op = random.Integer(0, 6);
  result.expr = HostExpr::Binary(
      static_cast<HostExpr::Kind>(static_cast<int>(HostExpr::Kind::kAdd) + op), a.expr, b.expr);
  for (size_t i = 0; i < a.values.size(); ++i) {
    const int64_t x = a.values[i];
    const int64_t y = b.values[i];
    result.values.push_back(Dims{x + y, x - y, x * y, y == 0 ? -1 : x / y, y == 0 ? x : x % y,
                                 std::min(x, y), std::max(x, y)}[op]);
  }
  return result;
}

TEST(HostExpr, FoldingDivisorsAndRangesAgreeWithItsValues) {
  Random random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const auto [expr, values] = RandomExpr(random, 3);
    const int64_t divisor = expr.KnownDivisor();
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(expr.Evaluate(i / kTrips, {static_cast<int64_t>(i % kTrips)}), values[i])
          << expr.ToString();
      ASSERT_EQ(divisor == 0 ? values[i] : values[i] % divisor, 0) << expr.ToString();
    }
    const auto [low, high] = std::ranges::minmax(values);
    ASSERT_EQ(host_rules::StaysWithin(expr, 8, kDevices, {{0, kTrips}}), low >= 0 && high <= 8)
        << expr.ToString();
  }
}

// A box of a row-major array, sometimes with a step.
View RandomBox(Random& random, const Dims& array) {
  View view = {.type = ElementType::kU8, .strides = RowMajorStrides(array)};
  int64_t offset = 0;
  for (size_t d = 0; d < array.size(); ++d) {
    const int64_t start = random.Integer(0, 1) * random.Integer(0, array[d] - 1);
    const int64_t step = random.Integer(0, 5) == 0 ? 2 : 1;
    const int64_t most = CeilDiv(array[d] - start, step);
    view.dims.push_back(random.Integer(0, 1) == 0 ? most : random.Integer(1, most));
    offset += start * view.strides[d];
    view.strides[d] *= step;
  }
  view.offset = offset;
  return view;
}

std::set<int64_t> BytesIn(const View& view) {
  std::set<int64_t> bytes;
  Dims index(view.dims.size());
  do {
    bytes.insert(view.offset.value() + FlatOffset(index, view.strides));
  } while (NextIndex(index, view.dims));
  return bytes;
}

TEST(Coverage, AgreesWithListingEveryByte) {
  const std::vector<Dims> shapes = {{120}, {20, 6}, {10, 3, 4}, {12, 10}, {2, 15, 4}};
  Random random(2);
  int covered = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::deque<host_rules::Pattern> patterns;
    const auto region = [&](const View& view) {
      return host_rules::Region{&patterns.emplace_back(host_rules::Pattern::Of(view)),
                                view.offset.value()};
    };
    const auto box = [&] { return RandomBox(random, shapes[(trial + random.Integer(0, 1)) % 5]); };
    std::vector<host_rules::Region> given;
    std::set<int64_t> written;
    for (int64_t i = random.Integer(1, 6); i > 0; --i) {
      const View view = box();
      given.push_back(region(view));
      written.merge(BytesIn(view));
    }
    const View wanted = box();
    const bool expected = std::ranges::includes(written, BytesIn(wanted));
    ASSERT_EQ(host_rules::Covers(given, region(wanted)), expected) << trial;
    covered += expected;
  }
  EXPECT_GT(covered, 500);
  EXPECT_LT(covered, 2500);
}

}  // namespace
}  // namespace meshloom
