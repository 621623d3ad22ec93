#include "passes/import/complex/arithmetic.h"

#include <cmath>
#include <numbers>

namespace meshloom::math {
namespace {

using enum Opcode;

Complex operator+(const Complex& a, const Complex& b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(const Complex& a) { return {-a.re, -a.im}; }
Complex operator*(const Complex& a, Expr x) { return {a.re * x, a.im * x}; }
Complex operator*(const Complex& a, const Complex& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
Complex Choose(Expr condition, const Complex& a, const Complex& b) {
  return {Where(condition, a.re, b.re), Where(condition, a.im, b.im)};
}
Complex Converted(const Complex& z, ElementType part) { return {z.re.As(part), z.im.As(part)}; }
Complex TimesI(const Complex& z) { return {-z.im, z.re}; }
Complex OverI(const Complex& z) { return {z.im, -z.re}; }
Complex One(const Complex& like) { return {like.re.Filled(1), like.re.Filled(0)}; }

Expr Larger(const Complex& z) { return Max(Abs(z.re), Abs(z.im)); }
Expr Smaller(const Complex& z) { return Min(Abs(z.re), Abs(z.im)); }
Expr IsZero(const Complex& z) { return (z.re == 0) & (z.im == 0); }
Expr IsInfinite(const Complex& z) { return IsInf(z.re) | IsInf(z.im); }
Expr IsHuge(const Complex& z) { return Larger(z) > 0.25 / SmallestNormal(z.re.type()); }
Expr Asinh(Expr x) { return Apply(kAsinh, {x}); }

// Zero if `factor` is, even where `other` has overflowed.
Expr Scaled(Expr factor, Expr other) {
  return Where(factor == 0, factor * CopySign(1, other), factor * other);
}

// An infinite number's direction, or else the number.
Complex Direction(const Complex& z) {
  const auto of = [](Expr x) { return CopySign(IsInf(x).As(x.type()), x); };
  return Choose(IsInfinite(z), {of(z.re), of(z.im)}, z);
}

// Smith's method, which squares neither part of the divisor.
Complex Quotient(const Complex& a, const Complex& b) {
  const Expr a_scale = Where(IsHuge(a), 0.25, a.re.Scalar(1)),
             b_scale = Where(IsHuge(b), 0.25, a.re.Scalar(1));
  Complex x = Direction(a) * a_scale, y = Direction(b) * b_scale;
  const Expr turns = Abs(y.re) < Abs(y.im);
  x = Choose(turns, OverI(x), x);
  y = Choose(turns, OverI(y), y);
  const Expr ratio = y.im / y.re, size = Fma(y.im, ratio, y.re);
  const Complex q = {Fma(x.im, ratio, x.re) / size, Fma(-x.re, ratio, x.im) / size};
  const Expr scale =
      Where(IsInfinite(a), HUGE_VAL, b_scale) / Where(IsInfinite(b), HUGE_VAL, a_scale);
  return Choose(IsZero(b), a * CopySign(HUGE_VAL, b.re), q * scale);
}

Complex SquareRoot(const Complex& z) {
  const double epsilon = Epsilon(z.re.type());
  const Expr is_tiny = Larger(z) < SmallestNormal(z.re.type()) / epsilon;
  const Expr scale = Where(IsHuge(z), 0.25, Where(is_tiny, 1 / epsilon, z.re.Scalar(1)));
  const Complex scaled = z * (scale * scale);
  const Expr large = Sqrt((Abs(scaled.re) + Magnitude(scaled)) * 0.5) / scale;
  const Expr small = Where(IsZero(z), 0, Abs(z.im) / (2 * large));
  const Complex root = Choose(z.re >= 0, {large, small}, {small, large});
  return Choose(IsInf(z.im), {HUGE_VAL, z.im}, {root.re, CopySign(root.im, z.im)});
}

// log |z|, given |z|^2 - 1 as well, which is the more accurate near the unit circle.
Expr LogMagnitude(const Complex& z, Expr square_less_one) {
  const Expr large = Larger(z), ratio = Where(IsZero(z), 0, Smaller(z) / large);
  const Expr far = Where(IsInfinite(z), HUGE_VAL, Log(large) + Log1p(ratio * ratio) * 0.5);
  return Where(Abs(square_less_one) < 0.5, Log1p(square_less_one) * 0.5, far);
}

Complex Logarithm(const Complex& z) {
  const Expr large = Larger(z), small = Smaller(z), square = large * large;
  return {LogMagnitude(z, Fma(small, small, square - 1) + Fma(large, large, -square)),
          Atan2(z.im, z.re)};
}

Complex LogarithmOfOnePlus(const Complex& z) {
  const Expr re = z.re + 1;
  return {LogMagnitude({re, z.im}, Fma(z.re, z.re, Fma(z.im, z.im, 2 * z.re))), Atan2(z.im, re)};
}

// `factor` times exp(x), which may be finite although exp(x) is not.
Expr TimesExp(Expr factor, Expr x) {
  const Expr is_large = x > -std::log(SmallestNormal(x.type()));
  const Expr power = Exp(Where(is_large, x * 0.5, x));
  return Scaled(Scaled(factor, power), Where(is_large, power, 1));
}

Complex Exponential(const Complex& z) {
  return Choose(z.re == -HUGE_VAL, {0, 0 * CopySign(1, z.im)},
                {TimesExp(Cos(z.im), z.re), TimesExp(Sin(z.im), z.re)});
}

Complex ExponentialLessOne(const Complex& z) {
  const Complex power = Exponential(z);
  const Expr half_sine = Sin(z.im * 0.5);
  const Expr near = Apply(kExpm1, {z.re}) * Cos(z.im) - 2 * half_sine * half_sine;
  return {Where(Abs(z.re) < 1, near, power.re - 1), power.im};
}

// From here on, exp(-x) adds nothing to exp(x).
constexpr double kOneSided = 22;

// `factor` times sinh(x) or cosh(x).
Expr TimesHyperbolic(Expr factor, Opcode function, Expr x) {
  const Expr far = TimesExp(factor * (function == kSinh ? CopySign(0.5, x) : Expr(0.5)), Abs(x));
  return Where(Abs(x) > kOneSided, far, Scaled(factor, Apply(function, {x})));
}

Complex HyperbolicSine(const Complex& z) {
  return {TimesHyperbolic(Cos(z.im), kSinh, z.re), TimesHyperbolic(Sin(z.im), kCosh, z.re)};
}

Complex HyperbolicCosine(const Complex& z) {
  return {TimesHyperbolic(Cos(z.im), kCosh, z.re), TimesHyperbolic(Sin(z.im), kSinh, z.re)};
}

// This and the inverse functions follow Kahan's paper on branch cuts.
Complex HyperbolicTangent(const Complex& z) {
  const Expr t = Tan(z.im), s = Apply(kSinh, {z.re});
  const Expr beta = 1 + t * t, size = 1 + beta * s * s;
  return Choose(Abs(z.re) > kOneSided, {CopySign(1, z.re), 4 * t / beta * Exp(-2 * Abs(z.re))},
                {beta * Sqrt(1 + s * s) * s / size, t / size});
}

Complex ArcSineOrCosine(const Complex& z, bool sine) {
  const Complex a = SquareRoot({1 - z.re, -z.im}), b = SquareRoot({1 + z.re, z.im});
  const Expr im = Asinh(Scaled(b.im, a.re) - Scaled(a.im, b.re));
  if (sine) return {Atan2(z.re, Scaled(a.re, b.re) - Scaled(b.im, a.im)), im};
  return {2 * Atan2(a.re, b.re), -im};
}

Complex AreaCosine(const Complex& z) {
  const Complex angle = ArcSineOrCosine(z, /*sine=*/false);
  return {Abs(angle.im), CopySign(angle.re, z.im)};
}

Complex AreaTangent(const Complex& z) {
  const Expr x = Abs(z.re), distance = Magnitude({1 - x, z.im});
  const Expr re = Where(distance < 0.5, (Log(Magnitude({1 + x, z.im})) - Log(distance)) * 0.5,
                        Log1p(4 * (x / distance) / distance) * 0.25);
  const Expr angle = Atan2(z.im, ((1 - x) * (1 + x) - z.im * z.im) * 0.5);
  return Choose(IsInfinite(z), {CopySign(0, z.re), CopySign(std::numbers::pi / 2, z.im)},
                {CopySign(re, z.re), angle * 0.5});
}

Complex Power(const Complex& z, const Complex& w) {
  const Complex power = Choose(IsZero(z) & (w.re > 0), {0, 0}, Exponential(w * Logarithm(z)));
  return Choose(IsZero(w) | ((z.re == 1) & (z.im == 0)), {1, 0}, power);
}

std::optional<Complex> Transcendental(Opcode opcode, const Complex& z, const Complex& w) {
  // clang-format off
  switch (opcode) {
    case kAcos: return ArcSineOrCosine(z, /*sine=*/false);
    case kAcosh: return AreaCosine(z);
    case kAsin: return ArcSineOrCosine(z, /*sine=*/true);
    case kAsinh: return OverI(ArcSineOrCosine(TimesI(z), /*sine=*/true));
    case kAtan: return OverI(AreaTangent(TimesI(z)));
    case kAtan2: return OverI(Logarithm(Quotient(w + TimesI(z), SquareRoot(w * w + z * z))));
    case kAtanh: return AreaTangent(z);
    case kCbrt: return Exponential(Logarithm(z) * (1.0 / 3));
    case kCos: return HyperbolicCosine(TimesI(z));
    case kCosh: return HyperbolicCosine(z);
    case kExp2: return Exponential(z * std::numbers::ln2);
    case kExpm1: return ExponentialLessOne(z);
    case kLog: return Logarithm(z);
    case kLog1p: return LogarithmOfOnePlus(z);
    case kLog2: return Logarithm(z) * std::numbers::log2e;
    case kLogistic: return Quotient(One(z), One(z) + Exponential(-z));
    case kPower: return Power(z, w);
    case kRsqrt: return Quotient(One(z), SquareRoot(z));
    case kSin: return OverI(HyperbolicSine(TimesI(z)));
    case kSinh: return HyperbolicSine(z);
    case kTan: return OverI(HyperbolicTangent(TimesI(z)));
    case kTanh: return HyperbolicTangent(z);
    default: return std::nullopt;
  }
  // clang-format on
}

Complex Extreme(Comparison direction, const Complex& a, const Complex& b) {
  return Choose(CompareComplex(direction, a, b) | IsNan(a.re), a, b);
}

Complex Sign(const Complex& z) {
  const Complex safe = z * Where(IsHuge(z), 0.25, z.re.Scalar(1));
  const Expr size = Magnitude(safe);
  return Choose(size == 0, z, {safe.re / size, safe.im / size});
}

}  // namespace

Expr Magnitude(const Complex& z) {
  const Expr large = Larger(z), ratio = Smaller(z) / large;
  return Where(IsInfinite(z), HUGE_VAL, Where(large == 0, 0, large * Sqrt(Fma(ratio, ratio, 1))));
}

Expr CompareComplex(Comparison direction, const Complex& a, const Complex& b) {
  return Where(a.re == b.re, Compare(direction, a.im, b.im), Compare(direction, a.re, b.re));
}

std::optional<Complex> ComplexFunction(Opcode opcode, const std::vector<Complex>& operands) {
  const Complex &z = operands.front(), &w = operands.back();
  // clang-format off
  switch (opcode) {
    case kClamp: return Extreme(Comparison::kLt, Extreme(Comparison::kGt, operands[1], z), w);
    case kDivide: return Quotient(z, w);
    case kExp: return Exponential(z);
    case kMaximum: return Extreme(Comparison::kGt, z, w);
    case kMinimum: return Extreme(Comparison::kLt, z, w);
    case kMultiply: return z * w;
    case kSign: return Sign(z);
    case kSqrt: return SquareRoot(z);
    default: break;
  }
  // clang-format on
  // In the others, a small part can be the difference of large terms.
  const std::optional<Complex> wide =
      Transcendental(opcode, Converted(z, ElementType::kF64), Converted(w, ElementType::kF64));
  if (!wide) return std::nullopt;
  return Converted(*wide, z.re.type());
}

}  // namespace meshloom::math
