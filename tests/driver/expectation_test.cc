#include "driver/run/expectation.h"

#include <cmath>
#include <memory>

#include "ir/evaluator/evaluator.h"
#include "ir/text/parser.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

// Whether `actual` passes for the scalar that the module, which takes no argument, gives.
bool Accepts(const std::string& text, double actual) {
  const std::unique_ptr<Module> module = Ok(ParseModule({"test", text}));
  const auto reference = [&](const std::optional<Jitter>& jitter) {
    return Evaluate(*module, {}, jitter);
  };
  const Literal result = Literal::Scalar(module->entry()->root()->type(), actual);
  return Ok(Ok(Expectation::Of(reference, {}, {})).Judge({result})).passed();
}

TEST(Expectation, ANearTieAllowsEitherOutcomeAndNoOther) {
  const std::string text = R"(main {
    near = compare(exponential(f32[] constant(1)), f32[] constant(2.71828175)), direction=GT
    index = select(near, s32[] constant(0), s32[] constant(999)) })";
  EXPECT_TRUE(Accepts(text, 0));
  EXPECT_TRUE(Accepts(text, 999));
  EXPECT_FALSE(Accepts(text, 500));
}

TEST(Expectation, NanPassesOnlyWhereRoundingCanMakeIt) {
  const std::string text =
      "main { y = sqrt(subtract(exponential(f32[] constant(1)), f32[] constant(";
  EXPECT_TRUE(Accepts(text + "2.71828175))) }", NAN));
  EXPECT_FALSE(Accepts(text + "2.71828175))) }", 1));
  EXPECT_FALSE(Accepts(text + "2))) }", NAN));
}

TEST(Expectation, WholeNumbersAreExactOnlyIfEveryPartialSumIs) {
  const auto dot = [](const std::string& terms) {
    return "main { y = f32[] dot(f32[3] constant({" + terms +
           "}), f32[3] constant({4, 1, 4})), lhs_contracting_dims={0}, rhs_contracting_dims={0} }";
  };
  EXPECT_TRUE(Accepts(dot("8000000, 1, -8000000"), 0));
  EXPECT_FALSE(Accepts(dot("80000, 1, -80000"), 1.001));
}

TEST(Expectation, NoiseCannotKeepALoopFromEnding) {
  const std::string text = R"(
    moving { s = (f32[], f32[]) parameter(0)  c = compare(s#0, s#1), direction=NE }
    step { s = (f32[], f32[]) parameter(0)  y = fma(tanh(s#0), f32[] constant(0.9), f32[] constant(0.05))
           t = tuple(y, s#0) }
    ENTRY main { w = while(tuple(f32[] constant(1), f32[] constant(0))), condition=moving, body=step
                 y = f32[] get-tuple-element(w), index=0 })";
  EXPECT_TRUE(Accepts(text, 0.3633273));
  EXPECT_FALSE(Accepts(text, 0.364));
}

}  // namespace
}  // namespace meshloom
