#include "backend_cpu/simd/softmax_step.h"

#include "backend_cpu/simd/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend_cpu/simd/softmax_step.cc"
#include <hwy/foreach_target.h>
#include "backend_cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace meshloom::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSideBySide = 4;  // Vectors, whose chains of dependent instructions overlap.

// 2^min(x, 0), which is 1 for NaN and 0 below the normal numbers.
HWY_INLINE Floats Decay(Floats x) {
#if MESHLOOM_X86_VECTORS
  x = hn::Min(x, Splat(0));  // Gives its second operand if either is NaN.
#else
  x = hn::IfThenElseZero(hn::Lt(x, Splat(0)), x);
#endif
  x = hn::Max(x, Splat(-127));
  const Floats biased = x + Splat(kRounder + 127);
  const Floats fraction = x - (biased - Splat(kRounder + 127));
  return AsFloats(hn::ShiftLeft<23>(AsWords(biased))) * Polynomial(fraction, 0.00132647273f,
                                                                   0.00967151299f, 0.0555073358f,
                                                                   0.240222424f, 0.693147004f, 1.f);
}

HWY_INLINE float RowMaximum(const std::byte* at, int64_t cols, float least) {
  Floats largest[kSideBySide] = {Splat(least), Splat(least), Splat(least), Splat(least)};
  auto unordered = hn::IsNaN(largest[0]);
  const auto take = [&](Floats x, int i) HWY_ATTR {
    largest[i] = hn::Max(largest[i], x);
    unordered = hn::Or(unordered, hn::IsNaN(x));
  };
  for (; cols >= kSideBySide * kLanes; cols -= kSideBySide * kLanes) {
    MESHLOOM_UNROLL
    for (int i = 0; i < kSideBySide; ++i, at += kVectorBytes) take(LoadVector(at), i);
  }
  for (; cols > 0; cols -= kLanes, at += kVectorBytes) {
    take(hn::IfThenElse(hn::FirstN(kFloats, cols), LoadVector(at), Splat(least)), 0);
  }
  if (!hn::AllFalse(kFloats, unordered)) return std::nanf("");
  const Floats all = hn::Max(hn::Max(largest[0], largest[1]), hn::Max(largest[2], largest[3]));
  return hn::GetLane(hn::MaxOfLanes(kFloats, all));
}

// Returns the sum of the exponentials.
HWY_INLINE float ExponentiateRow(std::byte* at, int64_t cols, Floats maximum, Floats slope) {
  Floats total = Splat(0);
  for (; cols >= kSideBySide * kLanes; cols -= kSideBySide * kLanes) {
    Floats x[kSideBySide];
    MESHLOOM_UNROLL
    for (int i = 0; i < kSideBySide; ++i, at += kVectorBytes) {
      StoreVector(x[i] = Decay((LoadVector(at) - maximum) * slope), at);
    }
    total = total + ((x[0] + x[1]) + (x[2] + x[3]));
  }
  for (; cols > 0; cols -= kLanes, at += kVectorBytes) {
    const Floats x = Decay((LoadVector(at) - maximum) * slope);
    StoreVector(x, at);
    total = total + hn::IfThenElseZero(hn::FirstN(kFloats, cols), x);
  }
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

void Step(const SoftmaxStep& given) {
  const SoftmaxStep step = given;  // Stores cannot change a copy.
  const Floats slope = Splat(step.slope * std::numbers::log2e_v<float>);
  // Each loop's rows overlap, where one row's steps would wait for each other.
  for (int64_t first = 0; first < step.rows; first += kLanes) {
    const int64_t rows = std::min(kLanes, step.rows - first);
    const Tile logits = step.logits.At(first, 0), sums = step.sums.At(first, 0);
    float* maxima = step.maxima + first;
    HWY_ALIGN float factors[kLanes] = {};
    for (int64_t r = 0; r < rows; ++r) {
      const float before = maxima[r];
      maxima[r] = RowMaximum(logits.At(r, 0).data, step.cols, before);
      factors[r] = before - maxima[r];
    }
    hn::Store(Decay(hn::Load(kFloats, factors) * slope), kFloats, factors);
    for (int64_t r = 0; r < rows; ++r) {
      const float total = ExponentiateRow(logits.At(r, 0).data, step.cols, Splat(maxima[r]), slope);
      std::byte* row = sums.At(r, 0).data;
      for (int64_t at = 0; at < step.sum_cols * sizeof(float); at += kVectorBytes) {
        StoreVector(LoadVector(row + at) * Splat(factors[r]), row + at);
      }
      if (step.total_col >= 0) reinterpret_cast<float*>(row)[step.total_col] += total;
    }
  }
}

}  // namespace
}  // namespace meshloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace meshloom::cpu {

void RunSoftmaxStep(const SoftmaxStep& step) { MESHLOOM_DISPATCH(Step)(step); }

}  // namespace meshloom::cpu
#endif
