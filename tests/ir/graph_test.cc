// Editing a graph, building one, and asking about one.

#include <algorithm>
#include <random>
#include <string>

#include <gmock/gmock.h>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/builder.h"
#include "ir/ops/op_table.h"
#include "ir/verifier.h"
#include "tests/ir/text_helpers.h"

namespace meshloom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

class GraphTest : public testing::Test {
 protected:
  GraphTest() { module_.set_entry(&main_); }

  Module module_;
  Computation& main_ = *module_.AddComputation("main");
  Builder builder_{main_};
  Instruction* x_ = builder_.Parameter(Shape(ElementType::kF32, {4, 6}), "x");
};

TEST_F(GraphTest, UsersMirrorOperandsThroughRandomEdits) {
  std::mt19937 random(1);
  Instructions all = {x_};
  const auto pick_below = [&](size_t bound) { return all[random() % bound]; };
  for (int step = 0; step < 600; ++step) {
    all.push_back(builder_.Binary(Opcode::kAdd, pick_below(all.size()), pick_below(all.size())));
    const size_t edited = 1 + random() % (all.size() - 1);
    if (step % 3 == 0) all[edited]->SetOperand(random() % 2, pick_below(edited));
    if (step % 3 == 1) all[edited]->ReplaceWith(pick_below(edited));
    if (all[edited]->users().empty() && step % 2 == 0) {
      main_.Remove(all[edited]);
      all.erase(all.begin() + edited);
    }
  }
  for (const Instruction* value : all) {
    Instructions users;
    for (Instruction* user : all) {
      users.insert(users.end(), std::ranges::count(user->operands(), value), user);
    }
    EXPECT_THAT(value->users(), UnorderedElementsAreArray(users));
  }
}

TEST_F(GraphTest, ReplacementMayReadWhatItReplaces) {
  Instruction* square = builder_.Binary(Opcode::kMultiply, x_, x_);
  Instruction* negated = builder_.Unary(Opcode::kNegate, x_);
  x_->ReplaceWith(negated);
  EXPECT_THAT(main_.PostOrder(), ElementsAre(x_, negated, square));
  EXPECT_EQ(OnlyUser(*negated), square);
}

TEST_F(GraphTest, ParametersAreRenumbered) {
  Instruction* first = builder_.Add(Opcode::kParameter, x_->shape, {}, ParameterAttrs{0});
  EXPECT_EQ(x_->as<ParameterAttrs>().number, 1);
  main_.Remove(first);
  EXPECT_EQ(x_->as<ParameterAttrs>().number, 0);
  EXPECT_THAT(main_.parameters(), ElementsAre(x_));
}

TEST_F(GraphTest, BuilderSkipsWhatChangesNothing) {
  EXPECT_EQ(builder_.Reshape(x_, {4, 6}), x_);
  EXPECT_EQ(builder_.Transpose(x_, {0, 1}), x_);
  EXPECT_EQ(builder_.SliceInDim(x_, 1, 0, 6), x_);
  EXPECT_EQ(builder_.Convert(x_, ElementType::kF32), x_);
  EXPECT_EQ(builder_.AllGather(x_, 0, DeviceGroups({{0}, {1}})), x_);
  EXPECT_EQ(main_.id_bound(), 1);
}

TEST_F(GraphTest, BuilderKeepsItsFirstError) {
  Instruction* wrong = builder_.Reshape(x_, {5});
  builder_.PadInDim(builder_.Binary(Opcode::kAdd, wrong, x_), x_, 3, 1, 1);
  EXPECT_TRUE(absl::IsInternal(builder_.status()));
  EXPECT_THAT(std::string(builder_.status().message()), HasSubstr("reshape: f32[4,6] and f32[5]"));
}

TEST_F(GraphTest, VerifierFindsBrokenStructure) {
  const auto fault = [&] { return std::string(Verify(module_).message()); };
  EXPECT_THAT(fault(), HasSubstr("no root"));
  Instruction* a = builder_.Unary(Opcode::kNegate, x_);
  main_.set_root(builder_.Unary(Opcode::kAbs, a));
  EXPECT_EQ(fault(), "");
  a->SetOperand(0, main_.root());
  EXPECT_THAT(fault(), HasSubstr("depends on itself"));
  a->SetOperand(0, Builder(*module_.AddComputation("other")).Parameter(x_->shape));
  EXPECT_THAT(fault(), HasSubstr("belongs to another computation"));
  a->SetOperand(0, x_);
  a->attrs = IotaAttrs{};
  EXPECT_THAT(fault(), HasSubstr("the attributes of another op"));
  a->attrs = {};
  builder_.Add(Opcode::kCall, {x_}, {}, {&main_});
  EXPECT_THAT(fault(), HasSubstr("main calls itself"));
}

TEST_F(GraphTest, VerifierRefusesFourBitTypesOnceLaidOut) {
  main_.set_root(builder_.Convert(x_, ElementType::kU4));
  module_.stage = ModuleStage::kPartitioned;
  EXPECT_EQ(Verify(module_).message(), "");
  module_.stage = ModuleStage::kLaidOut;
  EXPECT_THAT(std::string(Verify(module_).message()), HasSubstr("u4[4,6] is still there"));
}

TEST_F(GraphTest, SentBytesFollowTheRingFormulas) {
  const DeviceGroups ring({{0, 1, 2, 3}});
  Computation* sum = builder_.Combiner(Opcode::kAdd, ElementType::kF32);
  EXPECT_EQ(SentBytes(*builder_.AllGather(x_, 0, ring)), 288);
  EXPECT_EQ(SentBytes(*builder_.ReduceScatter(x_, sum, 0, ring)), 72);
  EXPECT_EQ(SentBytes(*builder_.AllToAll(x_, 0, ring)), 72);
  EXPECT_EQ(SentBytes(*builder_.AllReduce(x_, sum, ring)), 144);
  EXPECT_EQ(SentBytes(*builder_.CollectivePermute(x_, {{0, 1}})), 96);
}

TEST_F(GraphTest, ComputationsCompareByStructure) {
  const auto combiner = [&](Opcode opcode) { return builder_.Combiner(opcode, ElementType::kF32); };
  Computation* swapped = combiner(Opcode::kSubtract);
  EXPECT_TRUE(SameComputation(*swapped, *combiner(Opcode::kSubtract)));
  swapped->root()->SetOperands({swapped->parameters()[1], swapped->parameters()[0]});
  EXPECT_FALSE(SameComputation(*swapped, *combiner(Opcode::kSubtract)));
  EXPECT_EQ(CombinerOpcode(*swapped), std::nullopt);
  EXPECT_EQ(CombinerOpcode(*combiner(Opcode::kMaximum)), Opcode::kMaximum);
}

TEST(Queries, CountedLoops) {
  const struct {
    absl::string_view test, next;
    int start, step, limit;
    int64_t trips;  // -1: not counted.
  } cases[] = {
      {"compare(s#0, c), direction=LT", "add(s#0, c)", 0, 3, 10, 4},
      {"compare(c, s#0), direction=GE", "add(c, s#0)", 1, 3, 10, 4},
      {"compare(s#0, c), direction=GT", "subtract(s#0, c)", 9, 2, 0, 5},
      {"compare(s#0, c), direction=LT", "add(s#0, c)", 7, 1, 3, 0},
      {"compare(s#0, c), direction=NE", "add(s#0, c)", 0, 2, 8, 4},
      {"compare(s#0, c), direction=NE", "add(s#0, c)", 0, 2, 7, -1},
      {"compare(s#0, c), direction=LE", "add(s#0, c)", 0, 1, 127, -1},  // Wraps around.
      {"compare(s#0, c), direction=LT", "subtract(c, s#0)", 0, 1, 5, -1},
  };
  for (const auto& each : cases) {
    const absl::string_view state = " { s = (s8[]) parameter(0)  c = s8[] constant(";
    const auto module = Parsed(absl::StrCat("test", state, each.limit, ")  r = ", each.test, " }\n",
                                            "body", state, each.step, ")  r = tuple(", each.next,
                                            ") }\n", "main { w = while(tuple(s8[] constant(",
                                            each.start, "))), condition=test, body=body }"));
    ASSERT_NE(module, nullptr);
    const std::optional<CountedLoop> loop = AsCountedLoop(*module->entry()->root());
    EXPECT_EQ(loop ? loop->trips : -1, each.trips) << each.test << " " << each.next;
  }
}

TEST(Queries, GroupsInDeviceIds) {
  const std::pair<absl::string_view, absl::string_view> cases[] = {
      {"all-reduce(x), to_apply=sum", "{{0,3},{1,4},{2,5}}"},
      {"all-reduce(x), to_apply=sum, channel_id=1, replica_groups={{1},{0}}", "{{3,4,5},{0,1,2}}"},
      {"all-reduce(x), to_apply=sum, channel_id=1, replica_groups={{5,0}}, "
       "use_global_device_ids=true",
       "{{5,0}}"},
      {"collective-broadcast(x), channel_id=1, replica_groups={{2,0}}", "{{2,0},{5,3}}"},
  };
  for (const auto& [collective, groups] : cases) {
    const auto module = Parsed(
        absl::StrCat("HloModule m, replica_count=2, num_partitions=3\n"
                     "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }\n"
                     "main { x = f32[] parameter(0)  y = ",
                     collective, " }"));
    ASSERT_NE(module, nullptr);
    EXPECT_EQ(GroupsInDeviceIds(*module->entry()->root()).ToString(), groups) << collective;
  }
}

TEST(Queries, SideEffectsShowThroughCalls) {
  const auto module = Parsed(R"(
    log { ROOT x = f32[] parameter(0)
          e = () custom-call(x), custom_call_target="log", custom_call_has_side_effect=true }
    main { x = f32[] parameter(0)  y = call(negate(x)), to_apply=log })");
  ASSERT_NE(module, nullptr);
  EXPECT_TRUE(HasSideEffect(*module->entry()->root()));
  EXPECT_FALSE(HasSideEffect(*module->entry()->root()->operand(0)));
}

}  // namespace
}  // namespace meshloom
