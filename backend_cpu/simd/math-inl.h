// f32 functions on vectors, good to a few units in the last place over the whole range, with
// libm's special values. The polynomials are minimax fits.

#if defined(MESHLOOM_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MESHLOOM_MATH_INL_H
#undef MESHLOOM_MATH_INL_H
#else
#define MESHLOOM_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backend_cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace meshloom::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLn2High = 0.693359375f;  // Short, so that its multiples are exact.
inline constexpr float kLn2Low = -2.12194440e-4f;
// Adding this rounds to an integer, and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23f;

HWY_INLINE Floats Add(Floats a, Floats b) { return a + b; }
HWY_INLINE Floats Subtract(Floats a, Floats b) { return a - b; }
HWY_INLINE Floats Multiply(Floats a, Floats b) { return a * b; }
HWY_INLINE Floats Divide(Floats a, Floats b) { return a / b; }
HWY_INLINE Floats Negate(Floats x) { return hn::Neg(x); }
HWY_INLINE Floats Absolute(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats SquareRoot(Floats x) { return hn::Sqrt(x); }
HWY_INLINE Floats ReciprocalRoot(Floats x) { return Splat(1) / hn::Sqrt(x); }

// NaN if either is, and -0 is below +0.
HWY_INLINE Floats Maximum(Floats a, Floats b) {
  const Floats larger = hn::IfThenElse(hn::Or(hn::IsNaN(a), hn::Gt(a, b)), a, b);
  return hn::IfThenElse(hn::Eq(a, b), hn::And(a, b), larger);
}

HWY_INLINE Floats Minimum(Floats a, Floats b) {
  const Floats smaller = hn::IfThenElse(hn::Or(hn::IsNaN(a), hn::Lt(a, b)), a, b);
  return hn::IfThenElse(hn::Eq(a, b), hn::Or(a, b), smaller);
}

// Keeps NaN.
HWY_INLINE Floats AtMost(Floats x, float limit) {
#if MESHLOOM_X86_VECTORS
  return hn::Min(Splat(limit), x);  // Gives its second operand if either is NaN.
#else
  return hn::IfThenElse(hn::Gt(x, Splat(limit)), Splat(limit), x);
#endif
}

// Coefficients run from the highest power down.
template <typename... Rest>
HWY_INLINE Floats Polynomial(Floats x, float first, Rest... rest) {
  Floats sum = Splat(first);
  ((sum = hn::MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

// 2^n, from n + kRounder, for n in [-126, 127].
HWY_INLINE Floats PowerOfTwo(Floats rounded) {
  return AsFloats(hn::ShiftLeft<23>(AsWords(rounded) + hn::Set(kWords, 127)));
}

// For magnitudes up to ln 2 / 2.
HWY_INLINE Floats SmallExpm1(Floats r) {
  const Floats tail =
      Polynomial(r, 0.00139464453f, 0.00836658251f, 0.0416662821f, 0.16666543f, 0.5f);
  return hn::MulAdd(r * r, tail, r);
}

// Splits x into n ln 2 + r. Returns e^r - 1, and n + kRounder in `rounded`.
HWY_INLINE Floats ReducedExpm1(Floats x, Floats& rounded) {
  rounded = hn::MulAdd(x, Splat(1.44269504f), Splat(kRounder));
  const Floats n = rounded - Splat(kRounder);
  return SmallExpm1(hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x)));
}

// mantissa * 2^n, for n in [-252, 254].
HWY_INLINE Floats Scaled(Floats mantissa, Floats n) {
#if MESHLOOM_AVX512
  return {_mm512_scalef_ps(mantissa.raw, n.raw)};
#else
  const Floats half = hn::MulAdd(n, Splat(0.5f), Splat(kRounder));
  const Floats rest = n - (half - Splat(kRounder)) + Splat(kRounder);
  return mantissa * PowerOfTwo(half) * PowerOfTwo(rest);
#endif
}

HWY_INLINE Floats Exp(Floats x) {
  // Masked scores are hugely negative, and underflowing is slow on some processors.
  const auto vanishes = hn::Lt(x, Splat(-104));
  Floats rounded;
  const Floats mantissa =
      ReducedExpm1(hn::IfThenZeroElse(vanishes, AtMost(x, 89)), rounded) + Splat(1);
  return hn::IfThenZeroElse(vanishes, Scaled(mantissa, rounded - Splat(kRounder)));
}

// Exact for whole numbers.
HWY_INLINE Floats Exp2(Floats x) {
  const auto vanishes = hn::Lt(x, Splat(-151));
  const Floats bounded = hn::IfThenZeroElse(vanishes, AtMost(x, 129));
  const Floats n = bounded + Splat(kRounder) - Splat(kRounder);
  const Floats mantissa = SmallExpm1((bounded - n) * Splat(std::numbers::ln2_v<float>)) + Splat(1);
  return hn::IfThenZeroElse(vanishes, Scaled(mantissa, n));
}

// The same bits as Exp in half the instructions, for magnitudes up to the limit.
inline constexpr float kModerateExpLimit = 86;
HWY_INLINE Floats ModerateExp(Floats x) {
  Floats rounded;
  const Floats mantissa = ReducedExpm1(x, rounded) + Splat(1);
  return AsFloats(AsWords(mantissa) + hn::ShiftLeft<23>(AsWords(rounded)));
}

// For x in [-87, 88].
HWY_INLINE Floats ModerateExpm1(Floats x) {
  Floats rounded;
  const Floats small = ReducedExpm1(x, rounded);
  const Floats scale = PowerOfTwo(rounded);
  return hn::MulAdd(scale, small, scale - Splat(1));
}

HWY_INLINE Floats Expm1(Floats x) {
  const Floats magnitude = hn::Abs(x);
  const Floats result =
      hn::IfThenElse(hn::Gt(magnitude, Splat(20)), Exp(x) - Splat(1), ModerateExpm1(x));
  return hn::IfThenElse(hn::Eq(magnitude, Splat(0)), x, result);
}

HWY_INLINE Floats Tanh(Floats x) {
  const Floats magnitude = AtMost(hn::Abs(x), 10);
  const Floats e = ModerateExpm1(magnitude + magnitude);
  return hn::CopySignToAbs(e / (e + Splat(2)), x);
}

template <bool kBaseTwo = false>
HWY_INLINE Floats Log(Floats x) {
  const auto subnormal = hn::Lt(x, Splat(std::numeric_limits<float>::min()));
  const Words bits = AsWords(hn::IfThenElse(subnormal, x * Splat(0x1p24f), x));
  // x = 2^n (1 + f), with 1 + f between the roots of a half and of two.
  const Ints exponent = hn::ShiftRight<23>(AsInts(bits - hn::Set(kWords, 0x3f3504f3)));
  const Floats f = AsFloats(bits - hn::ShiftLeft<23>(AsWords(exponent))) - Splat(1);
  const Floats n = hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(subnormal, Splat(24));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Floats s = f / (f + Splat(2));
  const Floats z = s * s;
  const Floats series = z * Polynomial(z, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3);
  const Floats rest = s * (series - f);
  Floats result = kBaseTwo
                      ? hn::MulAdd(rest + f, Splat(std::numbers::log2e_v<float>), n)
                      : hn::MulAdd(n, Splat(kLn2High), hn::MulAdd(n, Splat(kLn2Low), rest) + f);
  result = hn::IfThenElse(hn::Lt(x, Splat(kInfinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, Splat(0)), Splat(-kInfinity), result);
  return hn::IfThenElse(hn::Lt(x, Splat(0)), Splat(std::nanf("")), result);
}

HWY_INLINE Floats Log1p(Floats x) {
  const Floats u = x + Splat(1);
  const auto ordinary = hn::And(hn::Gt(u, Splat(0)), hn::Lt(u, Splat(kInfinity)));
  const Floats lost = hn::IfThenElseZero(ordinary, (x - (u - Splat(1))) / u);
  return hn::IfThenElse(hn::Eq(u, Splat(1)), x, Log(u) + lost);
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 4);
  const Floats near = Polynomial(a * a, 7.88911953e-05f, -0.000802084128f, 0.00518953534f,
                                 -0.0268544446f, 0.112836002f, -0.376126271f, 0.128379166f);
  const Floats log_complement =
      Polynomial(a, -1.75530972e-05f, 0.000387212459f, -0.00391008211f, 0.0243447748f, -0.10694333f,
                 -0.634690486f, -1.12878521f, 9.16289116e-06f);
  const Floats far = hn::Neg(ModerateExpm1(log_complement));
  return hn::CopySign(hn::IfThenElse(hn::Lt(a, Splat(1)), hn::MulAdd(a, near, a), far), x);
}

// sin(x), or cos(x) as the sine a quarter turn on.
template <bool kCosine>
HWY_INLINE Floats Sinusoid(Floats x) {
  const Floats rounded = hn::MulAdd(x, Splat(0.636619772f), Splat(kRounder));
  const Floats n = rounded - Splat(kRounder);
  Floats r = hn::NegMulAdd(n, Splat(0x1.921fb6p0f), x);
  r = hn::NegMulAdd(n, Splat(-0x1.ee59dap-50f), hn::NegMulAdd(n, Splat(-0x1.777a5cp-25f), r));
  const Floats z = r * r;
  const Floats sine =
      hn::MulAdd(r * z, Polynomial(z, -0.000195156567f, 0.00833216637f, -0.166666548f), r);
  const Floats cosine = Polynomial(z, 2.43883666e-05f, -0.00138867421f, 0.0416666227f, -0.5f, 1.f);
  const Words quadrant = AsWords(rounded) + hn::Set(kWords, kCosine ? 1 : 0);
  const auto odd = hn::RebindMask(kFloats, hn::TestBit(quadrant, hn::Set(kWords, 1)));
  const Floats sign = hn::And(AsFloats(hn::ShiftLeft<30>(quadrant)), Splat(-0.f));
  Floats result = hn::Xor(hn::IfThenElse(odd, cosine, sine), sign);
  if (!kCosine) result = hn::IfThenElse(hn::Eq(x, Splat(0)), x, result);

  // The reduction above needs a fused multiply-add and a moderate argument.
  const auto hard = hn::Gt(hn::Abs(x), Splat(MESHLOOM_X86_VECTORS ? 1e5f : 0));
  if (hn::AllFalse(kFloats, hard)) return result;
  HWY_ALIGN float lanes[kLanes];
  hn::Store(x, kFloats, lanes);
  for (float& lane : lanes) lane = kCosine ? std::cos(lane) : std::sin(lane);
  return hn::IfThenElse(hard, hn::Load(kFloats, lanes), result);
}

HWY_INLINE Floats RoundToBf16(Floats x) {
  return AsFloats(hn::And(RoundUpperHalf(x), hn::Set(kWords, 0xffff0000)));
}

}  // namespace meshloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
