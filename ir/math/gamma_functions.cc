#include <cmath>
#include <numbers>
#include <utility>

#include "ir/math/special_functions.h"

namespace meshloom::math {
namespace {

using std::numbers::pi;

// From here on, the asymptotic series are as exact as an f64. Smaller arguments move up by as much.
constexpr int kSeriesStart = 10;
constexpr double kBernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                 5. / 66, -691. / 2730, 7. / 6};  // B2, B4, ...

Expr Fraction(Expr x) { return x - Apply(Opcode::kRoundNearestEven, {x}); }

// Both functions reflect a negative x to 1 - x, and go up from there by gamma(x + 1) = x gamma(x).
struct GammaTerms {
  Expr x;
  Expr negative = x < 0;
  Expr reflected = Where(negative, 1 - x, x);
  Expr small = reflected < kSeriesStart;
  Expr shifted = Where(small, reflected + kSeriesStart, reflected);
  Expr inverse = 1 / shifted;
  Expr fraction = Fraction(x);

  // The sum over n = 2, 4, ... of Bn / divisor(n) / shifted^(n - 2).
  Expr Series(double (*divisor)(double n)) const {
    const Expr square = inverse * inverse;
    Expr sum = 0;
    for (int i = std::size(kBernoulli); i-- > 0;) {
      const double coefficient = kBernoulli[i] / divisor(2 * i + 2);
      sum = sum.is_number() ? x.Filled(coefficient) : sum * square + coefficient;
    }
    return sum;
  }

  // The product of the steps from `reflected` up to `shifted`, and its derivative.
  std::pair<Expr, Expr> Steps() const {
    Expr product = reflected;
    Expr slope = 1;
    for (int i = 1; i < kSeriesStart; ++i) {
      const Expr step = reflected + i;
      slope = slope * step + product;
      product = product * step;
    }
    return {product, slope};
  }
};

// For a positive q: the first terms, and Euler and Maclaurin's formula for the rest.
Expr ZetaSeries(Expr s, Expr q) {
  const Expr exponent = -s;
  const Expr start = q + 2 * kSeriesStart;
  const Expr power = Apply(Opcode::kPower, {start, exponent});
  Expr sum = power * (start / (s - 1) + 0.5);
  Expr term = power * s / (2 * start);
  for (int i = 0; i < std::size(kBernoulli); ++i) {
    sum = sum + kBernoulli[i] * term;
    term = term * (s + (2 * i + 1)) * (s + (2 * i + 2)) /
           (start * start * ((2 * i + 3) * (2 * i + 4)));
  }
  sum = Where(power == 0, 0, sum);
  for (int i = 2 * kSeriesStart; i-- > 0;) sum = sum + Apply(Opcode::kPower, {q + i, exponent});
  return sum;
}

}  // namespace

Expr LogGamma(Expr x) {
  const GammaTerms t = {x.As(ElementType::kF64)};
  // Stirling's series, arranged not to overflow before its result does.
  Expr y = (t.shifted + -0.5) * (Log(t.shifted) + -1) + (std::log(2 * pi) - 1) / 2;
  y = y + t.Series([](double n) { return n * (n - 1); }) * t.inverse;
  y = Where(t.small, y - Log(t.Steps().first), y);
  y = Where(t.negative, -(y + Log(Abs(Sin(t.fraction * pi)) * (1 / pi))), y);
  y = Where(IsInf(t.x), HUGE_VAL, y);
  return Where((t.x == 1) | (t.x == 2), 0, y).As(x.type());
}

Expr Digamma(Expr x) {
  const GammaTerms t = {x.As(ElementType::kF64)};
  Expr y = Log(t.shifted) - (t.Series([](double n) { return n; }) * t.inverse + 0.5) * t.inverse;
  const auto [product, slope] = t.Steps();
  y = Where(t.small, y - slope / product, y);
  y = Where(t.negative, y - pi / Tan(t.fraction * pi), y);
  return Where(t.negative & (t.fraction == 0), NAN, y).As(x.type());
}

// The terms below zero are the difference of two series. They are real only if s is whole.
Expr Zeta(Expr s, Expr q) {
  const ElementType type = q.type();
  s = s.As(ElementType::kF64);
  q = q.As(ElementType::kF64);
  const Expr first_positive = Where(q < 0, q - Apply(Opcode::kFloor, {q}), q);
  const Expr below = ZetaSeries(s, Apply(Opcode::kCeil, {q}) - q) - ZetaSeries(s, 1 - q);
  const Expr is_even = Fraction(s / 2) == 0;
  const Expr signed_below = Where(is_even, below, Where(Fraction(s) == 0, -below, NAN));
  Expr sum = ZetaSeries(s, first_positive) + Where(q < 0, signed_below, 0);
  const Expr at_pole = (q <= 0) & (Fraction(q) == 0);
  sum = Where(at_pole, Where(is_even, s.Scalar(HUGE_VAL), NAN), sum);
  return Where(s == 1, HUGE_VAL, Where(s < 1, NAN, sum)).As(type);
}

Expr Polygamma(Expr n, Expr x) {
  n = n.As(ElementType::kF64);
  const Expr wide = x.As(ElementType::kF64);
  const Expr size = Exp(LogGamma(n + 1)) * Zeta(n + 1, wide);
  const Expr y = Where(n == 0, Digamma(wide), Where(Fraction(n / 2) == 0, -size, size));
  return Where((n < 0) | (Fraction(n) != 0), NAN, y).As(x.type());
}

}  // namespace meshloom::math
