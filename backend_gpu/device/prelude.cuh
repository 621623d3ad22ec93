// What every kernel may use: element types, vector accesses, HLO's scalar ops and reductions.
// It includes nothing, so that compiling needs no toolkit headers.

#define INLINE __device__ __forceinline__

using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// These are only stored. Arithmetic sees them as bool or f32.
struct pred {
  u8 bits;
};
struct f8e4m3fn {
  u8 bits;
};
struct f8e5m2 {
  u8 bits;
};
// The 8-bit floats that no GPU has instructions for. Without infinities, -0 stands for NaN.
template <int kMantissa, int kBias, bool kInfinities> struct RareFloat8 {
  static constexpr u32 kOverflow = kInfinities ? 0x7f >> kMantissa << kMantissa : 0x80;
  u8 bits;
};
using f8e3m4 = RareFloat8<4, 3, true>;
using f8e4m3 = RareFloat8<3, 7, true>;
using f8e4m3b11fnuz = RareFloat8<3, 11, false>;
using f8e4m3fnuz = RareFloat8<3, 8, false>;
using f8e5m2fnuz = RareFloat8<2, 16, false>;
struct f8e8m0fnu {
  u8 bits;
};
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <int kBytes> struct WordOfSize {
  using Type = uint4;
};
template <> struct WordOfSize<1> {
  using Type = u8;
};
template <> struct WordOfSize<2> {
  using Type = u16;
};
template <> struct WordOfSize<4> {
  using Type = u32;
};
template <> struct WordOfSize<8> {
  using Type = u64;
};

// The widest word that one access moves of a T.
template <class T> using Word = typename WordOfSize<sizeof(T)>::Type;

template <class To, class From> INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Stored types.

template <int kMantissa, int kBias> INLINE f32 decode_float8(u32 bits, bool finite) {
  const u32 size = bits & 0x7f;
  const u32 moved = size << (23 - kMantissa);
  const f32 rebiased = __uint_as_float(moved) * __uint_as_float((254 - kBias) << 23);
  return __uint_as_float((finite ? __float_as_uint(rebiased) : moved | 0x7f800000) | (bits & 0x80)
                                                                                         << 24);
}

template <int kMantissa, int kBias> INLINE u32 float8_magnitude(f32 x, u32 overflow) {
  constexpr int kDropped = 23 - kMantissa;
  const u32 size = __float_as_uint(x) & 0x7fffffff;
  const u32 bits = (size + (size >> kDropped & 1) + ((1 << (kDropped - 1)) - 1)) >> kDropped;
  return size < (128 - kBias) << 23 ? __float2uint_rn(fabsf(x) * (1 << (kBias + kMantissa - 1)))
                                    : min(bits - ((127 - kBias) << kMantissa), overflow);
}

template <int kMantissa, int kBias> INLINE u8 encode_float8(f32 x, u32 overflow, u32 nan) {
#if __CUDA_ARCH__ >= 890
  // The hardware saturates where HLO overflows: from the tie above the largest value on, or past
  // it.
  u16 pair;
  if constexpr (kMantissa == 3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  }
  const u32 bits = (kMantissa == 3 ? fabsf(x) <= 464 : fabsf(x) < 61440) ? pair : overflow;
#else
  const u32 bits = float8_magnitude<kMantissa, kBias>(x, overflow);
#endif
  return (x == x ? bits : nan) | (__float_as_uint(x) >> 24 & 0x80);
}

template <class T> INLINE T widen(T x) { return x; }
INLINE bool widen(pred x) { return x.bits != 0; }
INLINE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE f32 widen(f8e4m3fn x) { return decode_float8<3, 7>(x.bits, (x.bits & 0x7f) != 0x7f); }
INLINE f32 widen(f8e5m2 x) { return decode_float8<2, 15>(x.bits, (x.bits & 0x7f) < 0x7c); }

template <int kMantissa, int kBias, bool kInfinities>
INLINE f32 widen(RareFloat8<kMantissa, kBias, kInfinities> x) {
  if (!kInfinities && x.bits == 0x80) return __uint_as_float(0xffc00000);
  return decode_float8<kMantissa, kBias>(x.bits, (x.bits & 0x7f) < x.kOverflow);
}

INLINE f32 widen(f8e8m0fnu x) {
  return __uint_as_float(u32(x.bits) << 23 | (x.bits == 0 || x.bits == 0xff ? 0x400000 : 0));
}

// cvt drops a NaN's sign and payload, which copies and total-order compares need.
INLINE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide == wide ? wide : __uint_as_float(s16(x.bits) * 8192 | 0x7f800000);
}

template <class T> struct Narrower {
  template <class Wide> static INLINE T of(Wide x) { return T(x); }
};

template <int kMantissa, int kBias, bool kInfinities>
struct Narrower<RareFloat8<kMantissa, kBias, kInfinities>> {
  using T = RareFloat8<kMantissa, kBias, kInfinities>;
  static INLINE T of(f32 x) {
    const u32 nan = T::kOverflow | (kInfinities ? 1 << (kMantissa - 1) : 0);
    const u32 size = x == x ? float8_magnitude<kMantissa, kBias>(x, T::kOverflow) : nan;
    return {u8(size | (kInfinities || size != 0 ? __float_as_uint(x) >> 24 & 0x80 : 0))};
  }
};

template <class T, class Wide> INLINE T narrow(Wide x) { return Narrower<T>::of(x); }

template <> INLINE f8e8m0fnu narrow<f8e8m0fnu>(f32 x) {
  const u32 bits = __float_as_uint(x);
  return {u8(!(x > 0) ? 0xff : bits < 0x600000 ? 0 : min((bits + 0x400000) >> 23, 0xffu))};
}

template <> INLINE pred narrow<pred>(bool x) { return {x}; }

template <> INLINE f8e4m3fn narrow<f8e4m3fn>(f32 x) { return {encode_float8<3, 7>(x, 0x7f, 0x7f)}; }

template <> INLINE f8e5m2 narrow<f8e5m2>(f32 x) { return {encode_float8<2, 15>(x, 0x7c, 0x7e)}; }

template <> INLINE bf16 narrow<bf16>(f32 x) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return {bits};
}

template <> INLINE f16 narrow<f16>(f32 x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  const u32 payload = __float_as_uint(x) >> 13 & 0x3ff;
  const u16 nan = (__float_as_uint(x) >> 16 & 0xfc00) | (payload != 0 ? payload : 0x200);
  return {x == x ? bits : nan};
}

// For a value that is known to be a bf16 already.
INLINE bf16 exact_bf16(f32 x) { return {u16(__float_as_uint(x) >> 16)}; }

// Memory.

// Consecutive elements, aligned to their total size or to 16 bytes.
template <class T, int kCount> struct Pack {
  T at[kCount];
};

template <class P> struct Words {
  Word<P> at[sizeof(P) / sizeof(Word<P>)];
};

// Gives zeros if not `wanted`.
template <int kCount, class T> INLINE Pack<T, kCount> load(const T* from, bool wanted = true) {
  using P = Pack<T, kCount>;
  Words<P> words = {};
  if (wanted) words = *reinterpret_cast<const Words<P>*>(from);
  return bit_cast<P>(words);
}

template <class T, int kCount> INLINE void store(T* to, Pack<T, kCount> pack) {
  using P = Pack<T, kCount>;
  *reinterpret_cast<Words<P>*>(to) = bit_cast<Words<P>>(pack);
}

// The block starts copying `count` elements to shared memory, 16 aligned bytes at a time. The last
// copy reads only what is left, and fills the rest with zeros.
template <int kThreads, class T> INLINE void begin_staging(T* to, const T* from, s32 count) {
  constexpr s32 kChunk = 16 / sizeof(T);
#pragma unroll 1
  for (s32 i = threadIdx.x * kChunk; i < count; i += kThreads * kChunk) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(u32(__cvta_generic_to_shared(to + i))),
                   "l"(__cvta_generic_to_global(from + i)),
                   "r"(u32(min(count - i, kChunk) * sizeof(T)))
                 : "memory");
  }
}

INLINE void finish_staging() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// The block copies `count` elements out of shared memory, 16 aligned bytes at a time.
template <int kThreads, class T> INLINE void flush(T* to, const T* from, s32 count) {
  constexpr s32 kChunk = 16 / sizeof(T);
  const s32 whole = count / kChunk * kChunk;
#pragma unroll 1
  for (s32 i = threadIdx.x * kChunk; i < whole; i += kThreads * kChunk) {
    store(to + i, load<kChunk>(from + i));
  }
  if (const s32 i = whole + threadIdx.x; i < count) to[i] = from[i];
}

// How many points of a box come before a point, given the same count for the inner dimensions.
INLINE s64 points_before(s64 i, s64 low, s64 high, s64 stride, s64 inner) {
  return i < low ? 0 : i >= high ? (high - low) * stride : (i - low) * stride + inner;
}

// HLO's ops, where C++ has no operator or function with the same meaning.
namespace hlo {

template <class T> constexpr bool kIsFloat = T(0.5) != T(0);
template <class T> constexpr bool kIsSigned = T(-1) < T(0);

template <class T> INLINE T add(T a, T b) {
  if constexpr (kIsFloat<T>) return a + b;
  else return Word<T>(a) + Word<T>(b);
}

template <class T> INLINE T multiply(T a, T b) {
  if constexpr (kIsFloat<T>) return a * b;
  else return Word<T>(a) * Word<T>(b);
}

template <class T> INLINE T subtract(T a, T b) { return Word<T>(a) - Word<T>(b); }
template <class T> INLINE T negate(T a) { return Word<T>(0) - Word<T>(a); }

template <class T> INLINE T abs(T a) {
  if constexpr (kIsSigned<T>) return a < 0 ? negate(a) : a;
  else return a;
}

template <class T> INLINE T divide(T a, T b) {
  if (b == 0) return T(-1);
  return kIsSigned<T> && b == T(-1) ? negate(a) : a / b;
}

template <class T> INLINE T remainder(T a, T b) {
  if (b == 0) return a;
  return kIsSigned<T> && b == T(-1) ? 0 : a % b;
}

template <class T> INLINE T power(T base, T exponent) {
  if constexpr (kIsSigned<T>) {
    if (exponent < 0) return base == 1;
  }
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
    if (exponent & 1) result = multiply(result, base);
  }
  return result;
}

template <class T> INLINE T maximum(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b ? a : b; }
INLINE f64 maximum(f64 a, f64 b) { return a != a ? a : b != b ? b : fmax(a, b); }
INLINE f64 minimum(f64 a, f64 b) { return a != a ? a : b != b ? b : fmin(a, b); }

INLINE f32 maximum(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE f32 minimum(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

template <class T> INLINE T shift_left(T a, T count) {
  return Word<T>(count) < 8 * sizeof(T) ? Word<T>(a) << count : 0;
}

template <class T> INLINE T shift_right_logical(T a, T count) {
  return Word<T>(count) < 8 * sizeof(T) ? Word<T>(a) >> count : 0;
}

template <class T> INLINE T shift_right_arithmetic(T a, T count) {
  const Word<T> bounded = minimum<Word<T>>(count, 8 * sizeof(T) - 1);
  return sizeof(T) == 4 ? T(s32(a) >> bounded) : T(s64(a) >> bounded);
}

template <class T> INLINE T clz(T a) { return sizeof(T) == 4 ? __clz(a) : __clzll(a); }
template <class T> INLINE T popcnt(T a) { return sizeof(T) == 4 ? __popc(a) : __popcll(a); }

template <class T> INLINE T mulhi(T a, T b) {
  if constexpr (sizeof(T) == 4) return kIsSigned<T> ? T(__mulhi(a, b)) : T(__umulhi(a, b));
  else return kIsSigned<T> ? T(__mul64hi(a, b)) : T(__umul64hi(a, b));
}

// From a float: truncates, saturates, and gives zero for NaN.
template <class To, class From> INLINE To to_integer(From x) {
  if (x != x) return 0;
  if constexpr (sizeof(From) == 4 && sizeof(To) == 4) {
    return kIsSigned<To> ? To(__float2int_rz(x)) : To(__float2uint_rz(x));
  } else if constexpr (sizeof(To) == 4) {
    return kIsSigned<To> ? To(__double2int_rz(x)) : To(__double2uint_rz(x));
  } else {
    return kIsSigned<To> ? To(__double2ll_rz(x)) : To(__double2ull_rz(x));
  }
}

// Hundreds of instructions each: a copy for every element of a pack would dominate compile time.
template <class T> __device__ __noinline__ T sin(T a) { return ::sin(a); }
template <class T> __device__ __noinline__ T cos(T a) { return ::cos(a); }
template <class T> __device__ __noinline__ T tan(T a) { return ::tan(a); }
template <class T> __device__ __noinline__ T pow(T a, T b) { return ::pow(a, b); }
template <class T> __device__ __noinline__ T fmod(T a, T b) { return ::fmod(a, b); }
template <class T> __device__ __noinline__ T atan2(T a, T b) { return ::atan2(a, b); }

}  // namespace hlo

// Threads.

// The value that lane `source` holds. The whole warp must call it.
template <class T> INLINE T shuffle(T value, u32 source) {
  Pack<u32, sizeof(T) / 4> words = bit_cast<Pack<u32, sizeof(T) / 4>>(value);
#pragma unroll
  for (u32& word : words.at) word = __shfl_sync(0xffffffff, word, source);
  return bit_cast<T>(words);
}

// Combines the values of kCount threads that are kStride apart, and gives all of them the result.
// Their order is kept. Either kStride is 1, or kCount * kStride is kThreads. The whole block must
// call it.
template <u32 kCount, u32 kStride, u32 kThreads, class T, class Combine>
INLINE T reduce_across(T value, Combine combine, char* shared) {
  constexpr u32 kSpan = kCount * kStride < 32 ? kCount * kStride : 32;
  constexpr u32 kInWarp = kStride < kSpan ? kSpan / kStride : 1;
#pragma unroll
  for (u32 step = kStride; step < kSpan; step *= 2) {
    value = combine(value, shuffle(value, threadIdx.x ^ step));
  }
  if constexpr (kInWarp == kCount) {
    // Only the first lane has combined them in order.
    return shuffle(value, threadIdx.x & ~(kSpan - kStride));
  } else {
    constexpr u32 kRows = kThreads / kCount;
    const u32 member = threadIdx.x / kStride % kCount;
    T* parts = (T*)shared + (kStride == 1 ? threadIdx.x / kCount : threadIdx.x % kStride);
    if (member % kInWarp == 0) parts[member / kInWarp * kRows] = value;
    __syncthreads();
    value = parts[0];
#pragma unroll 4
    for (u32 part = 1; part < kCount / kInWarp; ++part) value = combine(value, parts[part * kRows]);
    __syncthreads();
    return value;
  }
}

// Does that to each of `values`. For more than two it is a loop, over a copy in local memory.
template <u32 kCount, u32 kStride, u32 kThreads, class T, int kValues, class Combine>
INLINE void reduce_all(T (&values)[kValues], Combine combine, char* shared = nullptr) {
  T copy[kValues];
#pragma unroll
  for (int i = 0; i < kValues; ++i) copy[i] = values[i];
#pragma unroll(kValues > 2 ? 1 : kValues)
  for (T& value : copy) value = reduce_across<kCount, kStride, kThreads>(value, combine, shared);
#pragma unroll
  for (int i = 0; i < kValues; ++i) values[i] = copy[i];
}
