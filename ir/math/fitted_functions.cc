// Each function is reduced to a smooth one on an interval. That is interpolated when the formula is
// built, to the precision of the type, so there are no tables of coefficients.

#include <array>
#include <cmath>
#include <numbers>

#include "ir/math/special_functions.h"

namespace meshloom::math {
namespace {

using Precise = long double;
constexpr Precise kPi = std::numbers::pi_v<Precise>;

// `function` at `x`, which is from `low` to `high`, as a sum of Chebyshev polynomials.
Expr Fitted(Precise (*function)(Precise), double low, double high, Expr x) {
  constexpr int kNodes = 48;
  std::array<Precise, kNodes> terms = {};
  for (int node = 0; node < kNodes; ++node) {
    const Precise angle = kPi * (node + 0.5L) / kNodes;
    const Precise value = function(low + (Precise{high} - low) * (std::cos(angle) + 1) / 2);
    for (int k = 0; k < kNodes; ++k) terms[k] += value * std::cos(k * angle) * 2 / kNodes;
  }
  int last = kNodes - 1;
  while (last > 2 && std::abs(terms[last]) < terms[0] * Epsilon(x.type()) / 16) --last;

  const Expr twice = (x - (low + high) / 2) * (4 / (high - low));
  Expr sum = x.Scalar(static_cast<double>(terms[last]));
  Expr previous = x.Scalar(0);
  for (int k = last - 1; k > 0; --k) {
    const Expr next = Fma(twice, sum, static_cast<double>(terms[k]) - previous);
    previous = sum;
    sum = next;
  }
  return Fma(twice * 0.5, sum, static_cast<double>(terms[0] / 2) - previous);
}

constexpr double kErfcKnee = 3;
constexpr double kErfcEnd = 28;  // It is zero from here on, even in f64.

// (1 + 2x) exp(x^2) erfc(x), of x / (x + knee).
Precise FlattenedErfc(Precise ratio) {
  const Precise x = kErfcKnee * ratio / (1 - ratio);
  return (1 + 2 * x) * std::exp(x * x) * std::erfc(x);
}

// erfinv(x) / x, of w = -log(1 - x^2).
Precise FlattenedErfInverse(Precise w) {
  const Precise x = std::sqrt(-std::expm1(-w));
  const Precise complement = std::exp(-w) / (1 + x);
  Precise y = std::sqrt(w) * 0.88L;
  for (int step = 0; step < 12; ++step) {  // Newton's, on the logarithm.
    const Precise now = std::erfc(y);
    const Precise error =
        x < 0.5 ? std::log1p(-std::erf(y)) - std::log1p(-x) : std::log(now / complement);
    y += error * now * std::exp(y * y) * std::sqrt(kPi) / 2;
  }
  return y / x;
}

// exp(-x) I1(x), by its power series or else its asymptotic one.
Precise ScaledBessel(Precise x) {
  const bool is_large = x > 30;
  Precise term = is_large ? 1 / std::sqrt(2 * kPi * x) : std::exp(-x) * x / 2;
  Precise sum = 0;
  for (int k = 1; k < 60; ++k) {
    sum += term;
    term *= is_large ? ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * x) : x * x / (4 * k * (k + 1));
  }
  return sum;
}

}  // namespace

Expr Erfc(Expr x) {
  const Expr wide = x.As(ComputeType(x.type()));
  const Expr size = Min(Abs(wide), kErfcEnd);
  const Expr flat =
      Fitted(FlattenedErfc, 0, kErfcEnd / (kErfcEnd + kErfcKnee), size / (size + kErfcKnee));
  const Expr square = size * size;
  // The square's rounding error would be magnified by the exponential.
  const Expr scaled = flat / Fma(size, 2, 1);
  const Expr tail = Exp(-square) * Fma(Fma(-size, size, square), scaled, scaled);
  return Where(size == 0, 1, Where(wide < 0, 2 - tail, tail)).As(x.type());
}

Expr ErfInverse(Expr x) {
  constexpr double kTailStart = 4;
  const Expr wide = x.As(ComputeType(x.type()));
  const Expr w = -Log(Fma(-wide, wide, 1));
  const auto of_root = [](Precise root) { return FlattenedErfInverse(root * root); };
  const Expr middle = Fitted(FlattenedErfInverse, 0, kTailStart, w);
  const Expr tail =
      Fitted(of_root, std::sqrt(kTailStart), std::sqrt(-std::log(Epsilon(wide.type()))), Sqrt(w));
  return (wide * Where(Abs(wide) == 1, HUGE_VAL, Where(w < kTailStart, middle, tail))).As(x.type());
}

Expr BesselI1e(Expr x) {
  constexpr double kKnee = 8;
  const Expr wide = x.As(ComputeType(x.type()));
  const Expr size = Abs(wide);
  const auto near = [](Precise y) { return ScaledBessel(y) * (1 + y) / y; };
  const auto far = [](Precise inverse) { return ScaledBessel(1 / inverse) / std::sqrt(inverse); };
  const Expr y = Where(size <= kKnee, Fitted(near, 0, kKnee, size) * (size / (1 + size)),
                       Fitted(far, 0, 1 / kKnee, 1 / size) / Sqrt(size));
  return CopySign(y, wide).As(x.type());
}

}  // namespace meshloom::math
