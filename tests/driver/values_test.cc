// Programs whose right results are known, held to them in the evaluator and on the CPU.

#include <cmath>
#include <string>
#include <vector>

#include "driver/run/run.h"
#include "driver/stages.h"
#include "ir/evaluator/evaluator.h"
#include "tests/driver/jobs.h"

namespace meshloom {
namespace {

constexpr const char* kCombiners = R"(
  sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
  sum_bf16 { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = add(a, b) }
  sum_f16 { a = f16[] parameter(0)  b = f16[] parameter(1)  ROOT c = add(a, b) }
  sums_f16 { a = f16[] parameter(0)  b = f16[] parameter(1)  c = f16[] parameter(2)
             d = f16[] parameter(3)  ROOT t = tuple(add(a, c), add(b, d)) }
  max_bf16 { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = maximum(a, b) }
  last_non_zero { a = s32[] parameter(0)  b = s32[] parameter(1)
                  is_zero = compare(b, s32[] constant(0)), direction=EQ
                  ROOT c = select(is_zero, a, b) }
)";

// `body` reads `x`, an argument that holds `input`, so that nothing folds away.
void ExpectResult(const std::string& body, const std::vector<double>& input,
                  const std::vector<double>& expected, double tolerance = 0) {
  SCOPED_TRACE(body);
  const CompileJob job = {{"test", absl::StrCat(kCombiners, "ENTRY main {\n", body, "\n}")},
                          Ok(LoadTarget("cpu"))};
  const Program program = Ok(Compile(job));
  Literal x(program.host.signature.arguments[0].shape);
  for (int64_t i = 0; i < x.shape().element_count(); ++i) x.SetDouble(i, input[i % input.size()]);
  const std::vector<Literal> arguments = {x};
  for (const Literal& result :
       {Ok(Evaluate(*Ok(BuildGraph(job, ImportPipeline())).module, arguments))[0],
        Ok(meshloom::Run(program, BackendKind::kCpu, arguments, {})).results[0]}) {
    std::vector<double> actual(result.shape().element_count());
    for (size_t i = 0; i < actual.size(); ++i) actual[i] = result.GetDouble(i);
    EXPECT_THAT(actual, testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), expected));
  }
}

TEST(Values, EveryOpRoundsToItsType) {
  // What the sum lost.
  ExpectResult(R"(x = bf16[2] parameter(0)  big = bf16[2] constant({256, 1024})
                  lost = subtract(x, subtract(add(big, x), big)))",
               {0.5, 3}, {0.5, 3});
  ExpectResult(R"(x = bf16[2] parameter(0)  y = multiply(x, x)
                  most = bf16[] reduce(y, bf16[] constant(-inf)), dimensions={0}, to_apply=max_bf16
                  spread = bf16[2] broadcast(most), dimensions={}
                  z = subtract(y, spread))",
               {255, -255}, {0, 0});
  ExpectResult("x = f32[1] parameter(0)  y = fma(x, x, negate(multiply(x, x)))", {1 + 0x1p-20},
               {0x1p-40});
  ExpectResult(
      "x = f32[1] parameter(0)  y = divide(f32[1] constant({1}), add(x, f32[1] constant({0})))",
      {-0.0}, {HUGE_VAL});
  ExpectResult(R"(x = f16[2] parameter(0)
                  tiny = f16[] dot(x, negate(x)), lhs_contracting_dims={0}, rhs_contracting_dims={0}
                  y = divide(f16[] constant(1), add(tiny, f16[] constant(0))))",
               {1e-5}, {HUGE_VAL});
  ExpectResult("x = f16[1] parameter(0)  y = reduce-precision(x), exponent_bits=5, mantissa_bits=3",
               {353 * 0x1p-24}, {384 * 0x1p-24});
}

TEST(Values, NarrowSumsAreWideInside) {
  ExpectResult(
      R"(x = bf16[1000] parameter(0)  rows = s32[1000] broadcast(s32[] constant(1)), dimensions={}
                  y = bf16[2] scatter(bf16[2] constant({0, 0}), rows, x), update_window_dims={},
                      inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1,
                      to_apply=sum_bf16)",
      {1}, {0, 1000});
  ExpectResult(R"(x = f16[4] parameter(0), sharding={devices=[2]<=[2]}
                  y = f16[] reduce(x, f16[] constant(0)), dimensions={0}, to_apply=sum_f16)",
               {60000, 60000, -60000, -59968}, {32});
  ExpectResult(R"(x = f16[4] parameter(0), sharding={devices=[2]<=[2]}  zero = f16[] constant(0)
                  y = (f16[], f16[]) reduce(x, x, zero, zero), dimensions={0}, to_apply=sums_f16)",
               {60000, 60000, -60000, -59968}, {32});
  ExpectResult(R"(x = f16[2,4] parameter(0), sharding={devices=[1,2]<=[2]}
                  ones = f16[4,2] broadcast(f16[] constant(1)), dimensions={}
                  y = f16[2,2] dot(x, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
               {60000, 60000, -60000, -59968}, {32, 32, 32, 32});
  ExpectResult(R"(x = f16[2] parameter(0)  y = f16[2] reduce-window(x, f16[] constant(-60000)),
                      window={size=2 pad=1_0}, to_apply=sum_f16)",
               {40000}, {-20000, 20000});
}

TEST(Values, TermsKeepTheirOrder) {
  std::vector<double> sparse(6000);
  for (int i = 0; i < 5000; i += 7) sparse[i] = i + 1;
  for (const char* sharding : {"replicated", "devices=[3,1]<=[3]", "devices=[2,2]<=[4]"}) {
    ExpectResult(absl::StrCat("x = s32[4,1500] parameter(0), sharding={", sharding, R"(}
        y = s32[] reduce(x, s32[] constant(0)), dimensions={0,1}, to_apply=last_non_zero)"),
                 sparse, {4999});
  }
  ExpectResult(R"(x = f32[4] parameter(0)
                  y = f32[4] cumulative(x, f32[] constant(10)), dimension=0, to_apply=sum)",
               {1}, {11, 12, 13, 14});
}

TEST(Values, EachOrderOfFloats) {
  const auto ranks = [](const std::string& order, const std::vector<double>& expected) {
    ExpectResult(
        "x = f32[3] parameter(0)  y = compare(x, f32[3] constant({0, nan, 1})), direction=LT, "
        "order=" +
            order,
        {-0.0, HUGE_VAL, -NAN}, expected);
  };
  ranks("PARTIAL", {0, 0, 0});
  ranks("TOTAL", {1, 1, 1});
  ranks("WEAK", {0, 1, 0});
}

TEST(Values, DotsRoundTheirOperandsAsAsked) {
  const double x = 1 + 0x1p-9 + 0x1p-12;
  const auto square = [&](const std::string& wish, double operand) {
    ExpectResult(
        "x = f32[2,1] parameter(0)  y = f32[2,2] dot(x, x), lhs_contracting_dims={1}, "
        "rhs_contracting_dims={1}, " +
            wish,
        {x}, std::vector<double>(4, static_cast<float>(operand * operand)));
  };
  square("operand_precision={highest,highest}", x);
  square("algorithm=dot_tf32_tf32_f32", 1 + 0x1p-9);
  square("algorithm=dot_bf16_bf16_f32", 1);
  ExpectResult(R"(x = f32[3] parameter(0)  y = f32[] dot(x, f32[3] constant({1, 1, 1})),
                      lhs_contracting_dims={0}, rhs_contracting_dims={0}, algorithm=dot_f64_f64_f64)",
               {1e9, 1, -1e9}, {1});
}

TEST(Values, PowersOfTwoAreExactAndGammaHasPoles) {
  ExpectResult("x = f32[4] parameter(0)  y = exp2(x)", {-149, 13, 127, 128},
               {0x1p-149, 8192, 0x1p127, HUGE_VAL});
  ExpectResult("x = f32[4] parameter(0)  y = log2(x)", {0x1p-149, 8192, 0, -1},
               {-149, 13, -HUGE_VAL, NAN});
  const std::string call =
      "x = f64[5] parameter(0)  y = f64[5] custom-call(x), custom_call_target=";
  ExpectResult(call + "\"cpu_lgamma_ffi\"", {0, -3, 2, -0.5, 30},
               {HUGE_VAL, HUGE_VAL, 0, std::lgamma(-0.5), std::lgamma(30)}, 1e-13);
  ExpectResult(call + "\"cu_digamma_ffi\"", {0, -3, 1, -0.5, HUGE_VAL},
               {-HUGE_VAL, NAN, -0.5772156649015329, 0.03648997397857652, HUGE_VAL}, 1e-13);
}

}  // namespace
}  // namespace meshloom
