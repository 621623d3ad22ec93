#include "ir/text/shardy_syntax.h"

#include <string>
#include <utility>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "spmd/axes.h"

namespace meshloom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// The sharding as messages print it, or the error.
std::string Read(absl::string_view text) {
  const NamedMeshes meshes = *ParseShardyMeshes(R"({m = #sdy.mesh<["x"=2, "y"=4]>})");
  const auto shardings = ParseShardyShardings(absl::StrCat("#sdy.sharding<", text, ">"), meshes);
  return shardings.ok() ? ShardingText(shardings->front())
                        : std::string(shardings.status().message());
}

TEST(ShardySyntax, ReadsShardingsOrSaysWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {R"(@m, [{"y", "x"}, {}])", "[{y,x}, {}]"},
      {R"(@m, [{"y":(2)2, ?}p0], unreduced={"x"})", "[{y:(2)2}] unreduced={x}"},
      {R"(mesh<[], device_ids=[3]>, [])", "device 3"},
      {R"(@other, [{}])", "no mesh named @other"},
      {R"(@m, [{"z"}])", "no axis named \"z\""},
      {R"(@m, [{"y"}, {"y":(1)2}])", "uses axis \"y\" twice"},
      {R"(@m, [{"y":(2)4}])", "(2)4 is not a part of axis \"y\""},
      {R"(@m, [{"y":(0)2}])", "is not a part of axis"},
      {R"(@m, [{}], unreduced=max{"x"})", "only unreduced sums"},
      {R"(@m, [{"x")", "expected '}'"},
      {R"(mesh<["a"=2], device_ids=[1, 1]>, [])", "needs 2 different device ids"},
      {R"(mesh<["a"=2, "a"=2]>, [])", "two axes named \"a\""},
      {R"(mesh<["a"=4294967296, "b"=4294967296]>, [])", "a mesh must have from 1 to"},
  };
  for (const auto& [text, expected] : cases) EXPECT_THAT(Read(text), HasSubstr(expected)) << text;
}

TEST(ShardySyntax, KeepsWholeWhatARuleCannotSplitAlone) {
  const absl::StatusOr<ShardingRule> rule = ParseShardyRule(
      "#sdy.op_sharding_rule<([i, j, kl], [j, m])->([i, k, l]) {i=2, j=3, k=4, l=5, m=6} "
      "reduction={j} need_replication={m}, custom>");
  ASSERT_TRUE(rule.ok()) << rule.status();
  constexpr int64_t kWhole = ShardingRule::kWhole;
  EXPECT_THAT(rule->operands, ElementsAre(Dims{0, 1, kWhole}, Dims{1, kWhole}));
  EXPECT_THAT(rule->results, ElementsAre(Dims{0, kWhole, kWhole}));
  EXPECT_EQ(rule->factors[1].kind, Factor::Kind::kSummed);
}

}  // namespace
}  // namespace meshloom
