// The evaluator is what everything else is held against, so it is held against known values.

#include "ir/evaluator/evaluator.h"

#include <memory>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ir/text/parser.h"
#include "ir/values/compare.h"

namespace meshloom {
namespace {

using testing::HasSubstr;

constexpr const char* kFunctions = R"(
  sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
  half_sum { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = add(a, b) }
  ge { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=GE }
  by_key { a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)
           j = s32[] parameter(3)  ROOT c = compare(a, b), direction=LT }
  below_three { x = f32[1] parameter(0)
                ROOT c = compare(f32[] reshape(x), f32[] constant(3)), direction=LT }
  double_it { x = f32[1] parameter(0)  ROOT y = add(x, add(x, f32[1] constant({1}))) }
  negate_it { x = f32[1] parameter(0)  ROOT y = negate(x) }
  sum_pairs { x = f32[1] parameter(0)
              ROOT y = f32[1] all-reduce(x), replica_groups={{0,1},{2,3}}, to_apply=sum }
)";

absl::StatusOr<std::vector<Literal>> EvaluateText(const std::string& body, int devices = 1) {
  const std::string text = absl::StrCat("HloModule m, replica_count=", devices, kFunctions,
                                        "ENTRY main {\n", body, "\n}");
  MESHLOOM_ASSIGN(const std::unique_ptr<Module> module, ParseModule({"test", text}));
  return Evaluate(*module, {});
}

struct Case {
  std::string body;
  std::string expected;
};

void ExpectValues(const std::vector<Case>& cases, int devices = 1) {
  for (const Case& c : cases) {
    SCOPED_TRACE(c.body);
    const auto actual = EvaluateText(c.body, devices);
    const auto expected = EvaluateText("e = " + c.expected);
    ASSERT_TRUE(actual.ok()) << actual.status();
    ASSERT_TRUE(expected.ok()) << expected.status();
    ASSERT_EQ(actual->size(), expected->size());
    for (size_t i = 0; i < actual->size(); ++i) {
      EXPECT_EQ(CompareArrays((*actual)[i], (*expected)[i], {}).mismatch.value_or(""), "");
    }
  }
}

// "s8[2] {1,2}" as an operand.
std::string C(absl::string_view array) {
  const size_t space = array.find(' ');
  return absl::StrCat(array.substr(0, space), " constant(", array.substr(space + 1), ")");
}

// `op` is a result shape, if needed, and an opcode.
Case Op(absl::string_view op, const std::vector<absl::string_view>& operands,
        absl::string_view expected, absl::string_view attributes = "") {
  std::string body = absl::StrCat("y = ", op, "(");
  for (size_t i = 0; i < operands.size(); ++i)
    absl::StrAppend(&body, i > 0 ? ", " : "", C(operands[i]));
  return {absl::StrCat(body, ")", attributes.empty() ? "" : ", ", attributes), C(expected)};
}

TEST(Evaluator, IntegerEdges) {
  ExpectValues({
      Op("add", {"s8[2] {127,-128}", "s8[2] {1,-1}"}, "s8[2] {-128,127}"),
      Op("divide", {"s32[3] {7,-7,-2147483648}", "s32[3] {0,2,-1}"}, "s32[3] {-1,-3,-2147483648}"),
      Op("divide", {"s64[] -9223372036854775808", "s64[] -1"}, "s64[] -9223372036854775808"),
      Op("divide", {"u8[] 7", "u8[] 0"}, "u8[] 255"),
      Op("remainder", {"s16[3] {7,-7,-32768}", "s16[3] {0,2,-1}"}, "s16[3] {7,-1,0}"),
      Op("shift-left", {"s8[3] {1,1,1}", "s8[3] {7,8,-1}"}, "s8[3] {-128,0,0}"),
      Op("shift-right-logical", {"s8[2] {-1,-1}", "s8[2] {1,8}"}, "s8[2] {127,0}"),
      Op("shift-right-arithmetic", {"u8[3] {128,128,127}", "u8[3] {1,99,99}"}, "u8[3] {192,255,0}"),
      Op("power", {"s32[4] {1,-1,2,-3}", "s32[4] {-2,-2,-1,3}"}, "s32[4] {1,0,0,-27}"),
      Op("mulhi", {"s64[] -2", "s64[] 3"}, "s64[] -1"),
      Op("mulhi", {"u32[] 4294967295", "u32[] 3"}, "u32[] 2"),
      Op("count-leading-zeros", {"s16[3] {0,1,-1}"}, "s16[3] {16,15,0}"),
      Op("popcnt", {"s8[] -1"}, "s8[] 8"),
      Op("maximum", {"u64[] 18446744073709551615", "u64[] 1"}, "u64[] 18446744073709551615"),
      Op("not", {"pred[2] {true,false}"}, "pred[2] {false,true}"),
  });
}

TEST(Evaluator, FloatEdges) {
  ExpectValues({
      Op("maximum", {"f32[2] {nan,1}", "f32[2] {1,nan}"}, "f32[2] {nan,nan}"),
      Op("clamp", {"f32[] 0", "f32[3] {-1,nan,5}", "f32[] 2"}, "f32[3] {0,nan,2}"),
      Op("power", {"f32[2] {nan,1}", "f32[2] {0,nan}"}, "f32[2] {1,1}"),
      Op("remainder", {"f32[] -7", "f32[] 2"}, "f32[] -1"),
      Op("round-nearest-afz", {"f32[2] {2.5,-0.5}"}, "f32[2] {3,-1}"),
      Op("round-nearest-even", {"f32[2] {2.5,3.5}"}, "f32[2] {2,4}"),
      Op("add", {"bf16[] 256", "bf16[] 1"}, "bf16[] 256"),
      Op("compare", {"f32[2] {nan,-0}", "f32[2] {nan,0}"}, "pred[2] {true,false}", "direction=NE"),
      Op("compare", {"f16[3] {-nan,-0,inf}", "f16[3] {-inf,0,nan}"}, "pred[3] {true,true,true}",
         "direction=LT, type=TOTALORDER"),
      Op("reduce-precision", {"f32[4] {1.125,1.375,65536,1e-5}"}, "f32[4] {1,1.5,inf,0}",
         "exponent_bits=5, mantissa_bits=2"),
  });
}

TEST(Evaluator, Conversions) {
  ExpectValues({
      Op("s8[4] convert", {"f32[4] {nan,-1.9,300,-inf}"}, "s8[4] {0,-1,127,-128}"),
      Op("u64[2] convert", {"f64[2] {-1,1e30}"}, "u64[2] {0,18446744073709551615}"),
      Op("pred[3] convert", {"f32[3] {nan,-0,0.5}"}, "pred[3] {true,false,true}"),
      Op("u8[] convert", {"s32[] -1"}, "u8[] 255"),
      Op("f8e4m3fn[3] convert", {"f32[3] {464,465,inf}"}, "f8e4m3fn[3] {448,nan,nan}"),
      // 2^60 + 2^36 + 1 is above the tie, which rounding to a double first would hide.
      Op("f32[] convert", {"s64[] 1152921573326323713"}, "f32[] 1152921642045800448"),
      Op("u8[4] bitcast-convert", {"f32[] 1"}, "u8[4] {0,0,128,63}"),
      {"x = f32[] bitcast-convert(u32[] constant(2139095041))\n"
       "y = u32[] bitcast-convert(select(pred[] constant(true), x, x))",
       C("u32[] 2139095041")},
  });
}

TEST(Evaluator, Movement) {
  ExpectValues({
      Op("pad", {"s32[3] {1,2,3}", "s32[] 9"}, "s32[5] {9,2,9,3,9}", "padding=-1_1_1"),
      Op("dynamic-slice", {"s32[4] {1,2,3,4}", "u64[] 18446744073709551615"}, "s32[2] {3,4}",
         "dynamic_slice_sizes={2}"),
      Op("dynamic-update-slice", {"s32[3] {1,2,3}", "s32[2] {8,9}", "s32[] -1"}, "s32[3] {8,9,3}"),
      Op("windows", {"s32[3] {1,2,3}", "s32[] 9"}, "s32[2,2] {{9,2},{2,9}}",
         "window={size=2 stride=2 pad=1_1 rhs_dilate=2}"),
      Op("gather", {"s32[2,3] {{1,2,3},{4,5,6}}", "s32[2] {9,-1}"}, "s32[2,2] {{2,3},{4,5}}",
         "offset_dims={1}, collapsed_slice_dims={}, start_index_map={1}, index_vector_dim=1, "
         "operand_batching_dims={0}, start_indices_batching_dims={0}, slice_sizes={1,2}"),
      Op("scatter", {"f32[3] {0,0,0}", "s32[3] {0,2,1}", "f32[3,2] {{1,2},{4,8},{16,32}}"},
         "f32[3] {1,18,32}",
         "update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, "
         "index_vector_dim=1, to_apply=sum"),
  });
}

TEST(Evaluator, ReductionsAndContractions) {
  ExpectValues({
      {"x = bf16[1024] broadcast(bf16[] constant(1)), dimensions={}\n"
       "y = reduce(x, bf16[] constant(0)), dimensions={0}, to_apply=half_sum",
       C("bf16[] 1024")},
      Op("cumulative", {"f32[3] {1,2,4}", "f32[] 0"}, "f32[3] {7,6,4}",
         "dimension=0, reverse=true, to_apply=sum"),
      Op("reduce-window", {"f32[3] {1,2,4}", "f32[] 0"}, "f32[3] {1,2,4}",
         "window={size=2 stride=2 pad=0_1 lhs_dilate=2}, to_apply=sum"),
      Op("select-and-scatter", {"f32[4] {1,5,5,2}", "f32[3] {1,2,4}", "f32[] 0"},
         "f32[4] {0,3,4,0}", "window={size=2}, select=ge, scatter=sum"),
      Op("s32[] dot", {"s8[2] {100,-128}", "s8[2] {100,2}"}, "s32[] 9744",
         "lhs_contracting_dims={0}, rhs_contracting_dims={0}"),
      Op("f32[1,1,2] convolution", {"f32[1,1,3] {{{1,2,3}}}", "f32[1,1,2] {{{10,1}}}"},
         "f32[1,1,2] {{{21,32}}}", "window={size=2 rhs_reversal=1}, dim_labels=bf0_oi0->bf0"),
      Op("f32[4,1] ragged-dot",
         {"f32[4,1] {{1},{2},{3},{4}}", "f32[3,1,1] {{{10}},{{100}},{{1000}}}", "s32[3] {1,0,2}"},
         "f32[4,1] {{10},{2000},{3000},{0}}",
         "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, "
         "rhs_group_dims={0}"),
      Op("f32[2] ragged-dot", {"f32[3] {1,2,3}", "f32[3] {1,10,100}", "s32[2] {2,1}"},
         "f32[2] {21,300}",
         "lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}"),
      {"y = sort(f32[3] constant({2,1,2}), s32[3] constant({7,8,6})), dimensions={0}, "
       "is_stable=true, to_apply=by_key",
       "tuple(f32[3] constant({1,2,2}), s32[3] constant({8,7,6}))"},
      {"y = topk(f32[4] constant({2,nan,1,2})), k=3",
       "tuple(f32[3] constant({nan,2,2}), s32[3] constant({1,0,3}))"},
  });
}

// The expected values are those of jax.lax.rng_bit_generator on XLA:CPU.
TEST(Evaluator, RandomBitsMatchXla) {
  const auto bits = [](absl::string_view algorithm, int counter, absl::string_view expected) {
    return Case{
        absl::StrCat("y = (u64[2], ", expected.substr(0, expected.find(' ')),
                     ") rng-bit-generator(", C("u64[2] {81985529216486895,18446744073709551615}"),
                     "), algorithm=", algorithm),
        absl::StrCat("tuple(u64[2] constant({81985529216486895,", counter, "}), ", C(expected),
                     ")")};
  };
  ExpectValues({
      bits("rng_default", 1, "u32[5] {1105943027,812877280,1535849353,2724394620,1879495268}"),
      bits("rng_default", 1, "u8[3,2] {{243,224},{137,124},{100,222}}"),
      bits("rng_default", 1,
           "u64[3] {3491281334367377907,11701185795834196873,15501342494259860068}"),
      bits("rng_three_fry", 0, "u32[] 188576916"),
      bits("rng_three_fry", 2, "u8[3,2] {{148,220},{137,244},{7,19}}"),
      bits("rng_three_fry", 5,
           "u16[3,3] {{29844,55433,10503},{50396,50420,34323},{58865,6616,48061}}"),
      bits("rng_three_fry", 2,
           "u64[3] {12463928418108273812,7725297290937948297,15266505729992108295}"),
  });
}

// On four devices, `x` holds the device's id; the result lists what each device made of it.
std::string OnEachDevice(absl::string_view body) {
  return absl::StrCat("x = f32[1] reshape(f32[] convert(u32[] replica-id()))\n", body,
                      "\nall = all-gather(y), replica_groups={{0,1,2,3}}, dimensions={0}");
}

TEST(Evaluator, Collectives) {
  const std::string pair = "p = concatenate(x, negate(x)), dimensions={0}\n";
  ExpectValues(
      {
          {OnEachDevice("y = all-reduce(x), replica_groups={{0,3},{2,1}}, to_apply=sum"),
           C("f32[4] {3,3,3,3}")},
          {OnEachDevice("y = all-gather(x), replica_groups={{2,0},{1,3}}, dimensions={0}"),
           C("f32[8] {2,0,1,3,2,0,1,3}")},
          {OnEachDevice(pair + "y = reduce-scatter(p), replica_groups={{1,0},{2,3}}, "
                               "dimensions={0}, to_apply=sum"),
           C("f32[4] {-1,1,5,-5}")},
          {OnEachDevice(pair + "y = all-to-all(p), replica_groups={{0,1},{3,2}}, dimensions={0}"),
           C("f32[8] {0,1,0,-1,-3,-2,3,2}")},
          {OnEachDevice("y = collective-permute(x), source_target_pairs={{3,0},{1,2}}"),
           C("f32[4] {3,0,1,0}")},
          {OnEachDevice("y = collective-broadcast(x), replica_groups={{2,0,1}}"),
           C("f32[4] {2,2,2,0}")},
      },
      4);
}

TEST(Evaluator, DevicesTakeTheirOwnPaths) {
  const std::string branch = "i = s32[] convert(u32[] replica-id())\n";
  ExpectValues(
      {
          {OnEachDevice("y = while(x), condition=below_three, body=double_it"),
           C("f32[4] {3,3,5,3}")},
          {OnEachDevice(branch + "y = conditional(i, x, x, x), "
                                 "branch_computations={double_it, negate_it, sum_pairs}"),
           C("f32[4] {1,-1,5,5}")},
      },
      4);
  const auto stuck = EvaluateText(
      OnEachDevice(branch + "y = conditional(i, x, x), branch_computations={negate_it, sum_pairs}"),
      4);
  EXPECT_THAT(stuck.status().ToString(), HasSubstr("device 1 waits here for device 0"));
}

// Copying the array or making the ones again on each trip would move a terabyte.
TEST(Evaluator, LoopsUpdateInPlaceAndLeaveTheirArguments) {
  const std::unique_ptr<Module> module = *ParseModule({"test", R"(
    more { s = (s32[], f32[8000000]) parameter(0)  c = compare(s#0, s32[] constant(20000)), direction=LT }
    step { s = (s32[], f32[8000000]) parameter(0)
           ones = f32[8000000] broadcast(f32[] constant(1)), dimensions={}
           one = f32[1] dynamic-slice(ones, s#0), dynamic_slice_sizes={1}
           last = f32[1] dynamic-slice(s#1, s#0), dynamic_slice_sizes={1}
           i = add(s#0, s32[] constant(1))
           t = tuple(i, dynamic-update-slice(s#1, add(last, one), i)) }
    ENTRY main { x = f32[8000000] parameter(0)
                 w = while(tuple(s32[] constant(0), x)), condition=more, body=step })"});
  const std::vector<Literal> zeros = {Literal(Shape(ElementType::kF32, {8000000}))};
  EXPECT_EQ((*Evaluate(*module, zeros))[1].GetDouble(20000), 20000);
  EXPECT_EQ(zeros[0].GetDouble(20000), 0);
}

TEST(Evaluator, RefusesWhatCannotRun) {
  EXPECT_THAT(EvaluateText("y = f32[9] constant({...})").status().ToString(), HasSubstr("{...}"));
  EXPECT_THAT(
      EvaluateText("y = f32[] custom-call(), custom_call_target=\"fft\"").status().ToString(),
      HasSubstr("\"fft\""));
  EXPECT_TRUE(absl::IsResourceExhausted(
      EvaluateText("y = f32[1000000,1000000] iota(), iota_dimension=0").status()));
}

}  // namespace
}  // namespace meshloom
