// Transposition in registers.

#if defined(MESHLOOM_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MESHLOOM_TRANSPOSE_INL_H
#undef MESHLOOM_TRANSPOSE_INL_H
#else
#define MESHLOOM_TRANSPOSE_INL_H
#endif

#include "backend_cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace meshloom::cpu::HWY_NAMESPACE {

// Each round deals the even lanes to the first half of the vectors and the odd ones to the
// second, which rotates the bits of an element's position by one.
HWY_INLINE void TransposeBlock([[maybe_unused]] Floats (&block)[kLanes]) {
#if HWY_TARGET == HWY_AVX2
  // Dealing across the halves of a vector takes two instructions here, so that is done only once.
  Floats mixed[kLanes];
  MESHLOOM_UNROLL
  for (int i = 0; i < 4; ++i) {
    mixed[i] = hn::ConcatLowerLower(kFloats, block[i + 4], block[i]);
    mixed[i + 4] = hn::ConcatUpperUpper(kFloats, block[i + 4], block[i]);
  }
  const auto interleave = [](const Floats(&from)[kLanes], Floats(&to)[kLanes]) HWY_ATTR {
    MESHLOOM_UNROLL
    for (const int i : {0, 1, 4, 5}) {
      to[i + i % 2] = hn::InterleaveLower(kFloats, from[i], from[i + 2]);
      to[i + i % 2 + 1] = hn::InterleaveUpper(kFloats, from[i], from[i + 2]);
    }
  };
  Floats paired[kLanes];
  interleave(mixed, paired);
  interleave(paired, block);
#elif HWY_TARGET != HWY_SCALAR
  MESHLOOM_UNROLL
  for (int round = 0; 1 << round < kLanes; ++round) {
    Floats dealt[kLanes];
    MESHLOOM_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      dealt[i] = hn::ConcatEven(kFloats, block[2 * i + 1], block[2 * i]);
      dealt[i + kLanes / 2] = hn::ConcatOdd(kFloats, block[2 * i + 1], block[2 * i]);
    }
    MESHLOOM_UNROLL
    for (int i = 0; i < kLanes; ++i) block[i] = dealt[i];
  }
#endif
}

}  // namespace meshloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
