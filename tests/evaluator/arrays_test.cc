// Narrow floats, shards and comparison.

#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/mesh/sharding.h"
#include "ir/mesh/shards.h"
#include "ir/values/compare.h"
#include "ir/values/narrow_float.h"
#include "ir/values/random_literal.h"

namespace meshloom {
namespace {

using enum ElementType;
using testing::HasSubstr;

TEST(NarrowFloat, EveryValueRoundTripsAndTiesGoToEven) {
  for (ElementType type : {kF8E4M3FN, kF8E5M2, kF16, kBF16}) {
    SCOPED_TRACE(Name(type));
    const int sign = 1 << (8 * ByteWidth(type) - 1);
    for (int bits = 0; std::isfinite(DecodeNarrowFloat(type, bits + 1)); ++bits) {
      const double value = DecodeNarrowFloat(type, bits);
      const double tie = (value + DecodeNarrowFloat(type, bits + 1)) / 2;
      ASSERT_EQ(EncodeNarrowFloat(type, -value), bits | sign);
      ASSERT_EQ(EncodeNarrowFloat(type, tie), bits + bits % 2);
      ASSERT_EQ(EncodeNarrowFloat(type, std::nextafter(tie, 0)), bits);
      ASSERT_EQ(EncodeNarrowFloat(type, std::nextafter(tie, HUGE_VAL)), bits + 1);
    }
  }
}

TEST(NarrowFloat, KnownValues) {
  EXPECT_EQ(DecodeNarrowFloat(kF16, 0x7BFF), 65504);
  EXPECT_EQ(DecodeNarrowFloat(kF16, 1), 0x1p-24);
  EXPECT_EQ(DecodeNarrowFloat(kBF16, 0xC040), -3);
  EXPECT_EQ(DecodeNarrowFloat(kF8E4M3FN, 0x7E), 448);
  EXPECT_EQ(DecodeNarrowFloat(kF8E5M2, 0x7B), 57344);
  EXPECT_EQ(EncodeNarrowFloat(kF16, 65520), 0x7C00);
  EXPECT_EQ(EncodeNarrowFloat(kF8E4M3FN, -1e9), 0xFF);
  EXPECT_TRUE(std::isnan(DecodeNarrowFloat(kBF16, EncodeNarrowFloat(kBF16, NAN))));
}

Literal Floats(const std::vector<double>& values, ElementType type = kF32) {
  Literal array(Shape(type, {static_cast<int64_t>(values.size())}));
  for (size_t i = 0; i < values.size(); ++i) array.SetDouble(i, values[i]);
  return array;
}

constexpr AxisRef kX = {.axis = 0, .size = 4};
constexpr AxisRef kY = {.axis = 1, .size = 2};
constexpr int64_t kDevices = 9;

// Device 4 is outside the mesh.
ArraySpec Spec(Dims sizes, std::vector<DimSharding> dims, Axes unreduced = {}) {
  const auto mesh = std::make_shared<Mesh>(Mesh{{{"x", 4}, {"y", 2}}, {8, 7, 6, 5, 3, 2, 1, 0}});
  return {"a", Shape(kF32, sizes), std::make_shared<Sharding>(Sharding{mesh, dims, {}, unreduced})};
}

std::vector<Literal> Split(const Literal& whole, const ArraySpec& spec) {
  std::vector<Literal> shards;
  for (int64_t device = 0; device < kDevices; ++device) {
    shards.push_back(ExtractShard(whole, spec, device, 0xFF));
  }
  return shards;
}

TEST(Shards, RoundTrip) {
  Random random(1);
  for (const ArraySpec& spec :
       {Spec({5, 3}, {{{kX}}, {{kY}}}), Spec({3, 9}, {{}, {{kY, kX}}}), Spec({0, 4}, {{}, {{kX}}}),
        Spec({6}, {{{kX}}}, {kY}), Spec({}, {}), ArraySpec{"a", Shape(kS8, {3})}}) {
    const Literal whole = RandomLiteral(spec.shape, random);
    const absl::StatusOr<Literal> joined = AssembleShards(Split(whole, spec), spec, true);
    ASSERT_TRUE(joined.ok()) << joined.status();
    EXPECT_EQ(*joined, whole) << spec.shape.ToString();
  }
}

TEST(Shards, PaddingIsFilledAndIgnored) {
  const ArraySpec spec = Spec({5}, {{{kX}}});
  std::vector<Literal> shards = Split(Floats({1, 2, 3, 4, 5}), spec);
  EXPECT_EQ(shards[6], Floats({3, 4}));
  EXPECT_EQ(shards[3].GetDouble(0), 5);
  EXPECT_TRUE(std::isnan(shards[3].GetDouble(1)));
  shards[3] = Floats({5, 0});
  EXPECT_TRUE(AssembleShards(shards, spec, true).ok());
  shards[3] = Floats({6, 0});
  EXPECT_THAT(AssembleShards(shards, spec, true).status().ToString(),
              HasSubstr("on device 3 differs from that on device 2"));
}

TEST(Shards, PartialSumsAreAdded) {
  const std::vector<Literal> shards(kDevices, Floats({1, 2}));
  EXPECT_EQ(*AssembleShards(shards, Spec({2}, {{}}, {kX}), true), Floats({4, 8}));
}

TEST(CompareArrays, NamesTheFirstMismatch) {
  const Shape shape(kF32, {2, 2});
  const ArrayComparison result =
      CompareArrays(Floats({1, 2, 3.5, NAN}).WithShape(shape),
                    Floats({1, 2.0001, 3, 4}).WithShape(shape), {.relative = 1e-4});
  EXPECT_EQ(result.mismatch, "2 of 4 values differ; at [1,0] is 3.5, expected 3 +/- 0.0003");
  EXPECT_EQ(CompareArrays(Floats({1}), Floats({1, 2}), {}).mismatch, "is f32[1], expected f32[2]");
}

TEST(CompareArrays, SpecialValues) {
  const Tolerance loose = {.relative = 1};
  const ArrayComparison nans = CompareArrays(Floats({NAN, -NAN, -0.0}), Floats({NAN, NAN, 0}), {});
  EXPECT_FALSE(nans.mismatch);
  EXPECT_EQ(nans.both_nan, 2);
  EXPECT_TRUE(CompareArrays(Floats({1e30}), Floats({INFINITY}), loose).mismatch);
  EXPECT_TRUE(CompareArrays(Floats({9, INFINITY}), Floats({1, INFINITY}), loose).mismatch);
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_TRUE(CompareArrays(Literal::IntegerScalar(kS64, kLarge),
                            Literal::IntegerScalar(kS64, kLarge + 1), {})
                  .mismatch);
}

}  // namespace
}  // namespace meshloom
