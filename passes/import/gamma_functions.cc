#include "passes/import/gamma_functions.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace meshloom {
namespace {

// From here on, the asymptotic series are as exact as an f64. Smaller arguments move up by as much.
constexpr int kSeriesStart = 10;
constexpr double kBernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                 5. / 66, -691. / 2730, 7. / 6};  // B2, B4, ...

// Both functions reflect a negative x to 1 - x, and go up from there by gamma(x + 1) = x gamma(x).
class GammaTerms {
 public:
  GammaTerms(Builder& builder, Instruction* argument)
      : b(builder),
        x(b.Convert(argument, ElementType::kF64)),
        negative(Is(x, Comparison::kLt, 0)),
        reflected(b.Select(negative, b.Binary(Opcode::kSubtract, Number(1), x), x)),
        small(Is(reflected, Comparison::kLt, kSeriesStart)),
        shifted(b.Select(small, Plus(reflected, kSeriesStart), reflected)),
        inverse(b.Binary(Opcode::kDivide, Number(1), shifted)),
        fraction(b.Binary(Opcode::kSubtract, x, b.Unary(Opcode::kRoundNearestEven, x))) {}

  Instruction* Number(double value) const { return b.Fill(x->shape, value); }
  Instruction* Plus(Instruction* y, double value) const {
    return b.Binary(Opcode::kAdd, y, Number(value));
  }
  Instruction* Times(Instruction* y, double value) const {
    return b.Binary(Opcode::kMultiply, y, Number(value));
  }
  Instruction* Is(Instruction* y, Comparison direction, double value) const {
    return b.Compare(direction, y, Number(value));
  }

  // The sum over n = 2, 4, ... of Bn / divisor(n) / shifted^(n - 2).
  Instruction* Series(double (*divisor)(double n)) const {
    Instruction* square = b.Binary(Opcode::kMultiply, inverse, inverse);
    Instruction* sum = nullptr;
    for (int i = std::size(kBernoulli); i-- > 0;) {
      const double coefficient = kBernoulli[i] / divisor(2 * i + 2);
      sum = sum == nullptr ? Number(coefficient)
                           : Plus(b.Binary(Opcode::kMultiply, sum, square), coefficient);
    }
    return sum;
  }

  // The product of the steps from `reflected` up to `shifted`, and its derivative.
  std::pair<Instruction*, Instruction*> Steps() const {
    Instruction* product = reflected;
    Instruction* slope = Number(1);
    for (int i = 1; i < kSeriesStart; ++i) {
      Instruction* step = Plus(reflected, i);
      slope = b.Binary(Opcode::kAdd, b.Binary(Opcode::kMultiply, slope, step), product);
      product = b.Binary(Opcode::kMultiply, product, step);
    }
    return {product, slope};
  }

  // `value`, less `correction` where `condition` holds.
  Instruction* LessIf(Instruction* condition, Instruction* value, Instruction* correction) const {
    return b.Select(condition, b.Binary(Opcode::kSubtract, value, correction), value);
  }

  Builder& b;
  Instruction* x;
  Instruction* negative;
  Instruction* reflected;
  Instruction* small;
  Instruction* shifted;
  Instruction* inverse;   // Of `shifted`.
  Instruction* fraction;  // Of x, from -1/2 to 1/2.
};

}  // namespace

Instruction* LogGamma(Builder& b, Instruction* x) {
  using enum Opcode;
  using std::numbers::pi;
  const GammaTerms t(b, x);
  // Stirling's series, arranged not to overflow before its result does.
  Instruction* log_less_one = t.Plus(b.Unary(kLog, t.shifted), -1);
  Instruction* y = b.Binary(kMultiply, t.Plus(t.shifted, -0.5), log_less_one);
  y = t.Plus(y, (std::log(2 * pi) - 1) / 2);
  y = b.Binary(kAdd, y,
               b.Binary(kMultiply, t.Series([](double n) { return n * (n - 1); }), t.inverse));
  y = t.LessIf(t.small, y, b.Unary(kLog, t.Steps().first));

  Instruction* sine = b.Unary(kAbs, b.Unary(kSin, t.Times(t.fraction, pi)));
  Instruction* mirrored = b.Unary(kNegate, b.Binary(kAdd, y, b.Unary(kLog, t.Times(sine, 1 / pi))));
  y = b.Select(t.negative, mirrored, y);
  y = b.Select(t.Is(b.Unary(kAbs, t.x), Comparison::kEq, HUGE_VAL), t.Number(HUGE_VAL), y);
  for (const double zero : {1, 2}) y = b.Select(t.Is(t.x, Comparison::kEq, zero), t.Number(0), y);
  return b.Convert(y, x->type());
}

Instruction* Digamma(Builder& b, Instruction* x) {
  using enum Opcode;
  using std::numbers::pi;
  const GammaTerms t(b, x);
  Instruction* tail = b.Binary(kMultiply, t.Series([](double n) { return n; }), t.inverse);
  tail = b.Binary(kMultiply, t.Plus(tail, 0.5), t.inverse);
  Instruction* y = b.Binary(kSubtract, b.Unary(kLog, t.shifted), tail);
  const auto [product, slope] = t.Steps();
  y = t.LessIf(t.small, y, b.Binary(kDivide, slope, product));

  Instruction* tangent = b.Unary(kTan, t.Times(t.fraction, pi));
  y = t.LessIf(t.negative, y, b.Binary(kDivide, t.Number(pi), tangent));
  Instruction* at_pole = b.Binary(kAnd, t.negative, t.Is(t.fraction, Comparison::kEq, 0));
  return b.Convert(b.Select(at_pole, t.Number(NAN), y), x->type());
}

}  // namespace meshloom
