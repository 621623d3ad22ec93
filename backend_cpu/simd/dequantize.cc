#include "backend_cpu/simd/dequantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "backend_cpu/simd/targets.h"
#include "ir/values/narrow_float.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend_cpu/simd/dequantize.cc"
#include <hwy/foreach_target.h>
#include "backend_cpu/simd/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace meshloom::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostRows = 4;
// So many lines are read side by side. More would compete for one set of the first-level cache.
constexpr int64_t kLinesAtOnce = 8;

HWY_INLINE Ints LoadBytes(const std::byte* from) {
  const hn::Rebind<uint8_t, decltype(kInts)> bytes;
  return hn::PromoteTo(kInts, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
}

// A decoder turns a vector's worth of bytes into what they stand for.

// The field lands in the mantissa of a power of two whose last place is worth one.
class IntegerDecoder {
 public:
  explicit IntegerDecoder(const ByteCode& code) : mask_(hn::Set(kInts, code.mask)) {
    const auto power = static_cast<float>(1 << (23 - code.shift));
    flip_ = hn::Set(kInts, std::bit_cast<int32_t>(power) | code.flip);
    offset_ = Splat(power + code.offset);
  }
  // Takes away a small integer `zero` as well, at no cost.
  HWY_INLINE Floats operator()(const std::byte* from, Floats zero = Splat(0)) const {
    return AsFloats(hn::Xor(hn::And(LoadBytes(from), mask_), flip_)) - (offset_ + zero);
  }

 private:
  Ints mask_;
  Ints flip_;
  Floats offset_;
};

template <typename Decoder>
constexpr bool kIsInteger = std::is_same_v<Decoder, IntegerDecoder>;

class LookupDecoder {
 public:
  explicit LookupDecoder(const ByteCode& code) : values_(code.values.data()) {}
  HWY_INLINE Floats operator()(const std::byte* from) const {
    return hn::GatherIndex(kFloats, values_, LoadBytes(from));
  }

 private:
  const float* values_;
};

#if MESHLOOM_X86_VECTORS
// Permutes look only at the low bits of an index.
class SixteenDecoder {
 public:
  explicit SixteenDecoder(const ByteCode& code) : shift_(hn::Set(kInts, code.shift)) {
    HWY_ALIGN float values[16];
    for (int i = 0; i < 16; ++i) values[i] = code.values[i << code.shift];
    low_ = hn::Load(kFloats, values);
    high_ = hn::Load(kFloats, values + 16 - kLanes);
  }
  HWY_INLINE Floats operator()(const std::byte* from) const {
    const Ints index = LoadBytes(from) >> shift_;
    const Floats low = hn::TableLookupLanes(low_, {index.raw});
    if constexpr (kLanes == 16) return low;
    return hn::IfNegativeThenElse(AsFloats(hn::ShiftLeft<28>(index)),
                                  hn::TableLookupLanes(high_, {index.raw}), low);
  }

 private:
  Ints shift_;
  Floats low_;
  Floats high_;
};

// By way of f16, which has the subnormals of both. Its exponent is one bit wider than e4m3's, whose
// NaN carries into that bit.
class Float8Decoder {
 public:
  explicit Float8Decoder(const ByteCode& code) : is_e4m3_(code.float8 == ElementType::kF8E4M3FN) {}
  HWY_INLINE Floats operator()(const std::byte* from) const {
    const hn::Rebind<int8_t, decltype(kInts)> bytes;
    const hn::Rebind<int16_t, decltype(kInts)> shorts;
    const auto widen = [](auto bits) {
      return hn::PromoteTo(kFloats,
                           hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kFloats)>(), bits));
    };
    const auto wide =
        hn::PromoteTo(shorts, hn::LoadU(bytes, reinterpret_cast<const int8_t*>(from)));
    if (!is_e4m3_) return widen(hn::ShiftLeft<8>(wide));
    const auto carry = hn::Set(shorts, 0x4000);
    const auto bits = hn::AndNot(carry, hn::ShiftLeft<7>(wide));
    return widen(hn::OrAnd(bits, bits + hn::Set(shorts, 0x80), carry)) * Splat(256);
  }

 private:
  bool is_e4m3_;
};
#else
using SixteenDecoder = LookupDecoder;
using Float8Decoder = LookupDecoder;
#endif

// Where a block's terms are, in runs that share their factors.
struct Terms {
  int64_t run = 0;
  int64_t begin = 0;
  int64_t end = 0;

  static Terms First(const WeightBlock& block, int64_t longest) {
    return {0, 0, std::min({block.first_run, block.depth, longest})};
  }
  void Advance(const WeightBlock& block, int64_t longest) {
    run += end == block.first_run + run * block.run;
    begin = end;
    end = std::min({block.first_run + run * block.run, block.depth, begin + longest});
  }
};

// How much of a weight is worked out. If not all, the scale is applied to each run's sum.
enum class Widening : uint8_t { kCode, kMinusZero, kWhole };

// With no rows it stores the weights.
template <typename Decoder, Widening kWidening, int kRows>
class Sweep {
 public:
  Sweep(const WeightBlock& block, const WeightPlane& plane, int64_t row)
      : decode_(*plane.code),
        block_(block),
        plane_(plane),
        x_(plane.x.At(row, 0)),
        out_(plane.out.At(row, 0)) {}

  // Vectors run across the columns, for a few `terms`.
  HWY_NOINLINE void Across(Terms terms) const {
    constexpr int kVectors = kRows == 1 ? 4 : 2;
    int64_t column = 0;
    for (; column + kVectors * kLanes <= block_.columns; column += kVectors * kLanes) {
      Strip<kVectors>(terms, column, kLanes);
    }
    for (; column < block_.columns; column += kLanes) {
      Strip<1>(terms, column, std::min(kLanes, block_.columns - column));
    }
  }

  // Vectors run along the terms, of the columns in [begin, end).
  HWY_NOINLINE void Along(int64_t begin, int64_t end) const {
    constexpr int kColumns = kRows == 1 ? 4 : 2;
    for (; begin + kColumns <= end; begin += kColumns) Lines<kColumns>(begin);
    for (; begin < end; ++begin) Lines<1>(begin);
  }

 private:
  struct Factors {
    Floats zero, scale, bias;
  };

  template <Floats (*kLoad)(const std::byte*)>
  HWY_INLINE Factors FactorsAt(int64_t run, int64_t column) const {
    return {kLoad(plane_.zero.At(run, column).data), kLoad(plane_.scale.At(run, column).data),
            kLoad(plane_.bias.At(run, column).data)};
  }

  HWY_INLINE Floats Weights(const std::byte* from, int64_t count, const Factors& factors) const {
    HWY_ALIGN std::byte padded[kLanes] = {};
    if (count < kLanes) from = static_cast<std::byte*>(std::memcpy(padded, from, count));
    if constexpr (kWidening == Widening::kCode && kIsInteger<Decoder>)
      return decode_(from, factors.zero);
    if constexpr (kWidening == Widening::kCode) return decode_(from);
    if constexpr (kWidening == Widening::kMinusZero) return decode_(from) - factors.zero;
    const Floats weights = hn::MulAdd(decode_(from) - factors.zero, factors.scale, factors.bias);
    if (!block_.rounds_to_bf16) return weights;
    return AsFloats(hn::And(RoundUpperHalf(weights), hn::Set(kWords, 0xffff0000)));
  }

  static HWY_INLINE Floats AddRun(Floats run, const Factors& factors, Floats total) {
    return kWidening == Widening::kWhole ? run + total : hn::MulAdd(run, factors.scale, total);
  }

  static HWY_INLINE Floats Read(const std::byte* from, int64_t count) {
    return count < kLanes ? LoadFirst(from, count) : LoadVector(from);
  }
  static HWY_INLINE void Write(Floats v, std::byte* to, int64_t count) {
    count < kLanes ? StoreFirst(v, to, count) : StoreVector(v, to);
  }

  template <int kVectors>
  HWY_INLINE void Strip(Terms terms, int64_t column, int64_t count) const {
    Factors factors[kVectors];
    Floats sums[kRows + 1][kVectors];
    MESHLOOM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      factors[v] = FactorsAt<LoadVector>(terms.run, column + v * kLanes);
      MESHLOOM_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = Splat(0);
    }
    const int64_t pitch = block_.bytes.pitch;
    const std::byte* line = block_.bytes.data + terms.begin * pitch + column;
    for (int64_t k = terms.begin; k < terms.end; ++k, line += pitch) {
      __builtin_prefetch(line + kLinesAtOnce * pitch, 0, 2);
      MESHLOOM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats weights = Weights(line + v * kLanes, count, factors[v]);
        if constexpr (kRows == 0) Write(weights, out_.At(k, column + v * kLanes).data, count);
        MESHLOOM_UNROLL
        for (int r = 0; r < kRows; ++r) {
          sums[r][v] = hn::MulAdd(LoadSplat(x_.data + r * x_.pitch + k * sizeof(float)), weights,
                                  sums[r][v]);
        }
      }
    }
    MESHLOOM_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors, v = i % kVectors;
      std::byte* total = out_.At(r, column + v * kLanes).data;
      Write(AddRun(sums[r][v], factors[v], Read(total, count)), total, count);
    }
  }

  template <int kColumns>
  HWY_INLINE void Step(int64_t k, int64_t column, int64_t count, const Factors (&factors)[kColumns],
                       Floats (&sums)[kRows + 1][kColumns]) const {
    MESHLOOM_UNROLL
    for (int c = 0; c < kColumns; ++c) {
      const std::byte* from = block_.bytes.data + (column + c) * block_.bytes.step + k;
      __builtin_prefetch(from + kLinesAtOnce * block_.bytes.step, 0, 2);
      Floats weights = Weights(from, count, factors[c]);
      if (count < kLanes) weights = hn::IfThenElseZero(hn::FirstN(kFloats, count), weights);
      if constexpr (kRows == 0) Write(weights, out_.At(k, column + c).data, count);
      MESHLOOM_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r][c] = hn::MulAdd(Read(x_.data + r * x_.pitch + k * sizeof(float), count), weights,
                                sums[r][c]);
      }
    }
  }

  template <int kColumns>
  HWY_INLINE void Lines(int64_t column) const {
    Floats totals[kRows + 1][kColumns];
    MESHLOOM_UNROLL
    for (int i = 0; i < kRows * kColumns; ++i) totals[i / kColumns][i % kColumns] = Splat(0);
    for (Terms terms = Terms::First(block_, block_.depth); terms.begin < block_.depth;
         terms.Advance(block_, block_.depth)) {
      Factors factors[kColumns];
      MESHLOOM_UNROLL
      for (int c = 0; c < kColumns; ++c) factors[c] = FactorsAt<LoadSplat>(terms.run, column + c);
      Floats sums[kRows + 1][kColumns];
      MESHLOOM_UNROLL
      for (int i = 0; i < kRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = Splat(0);
      int64_t k = terms.begin;
      for (; k + kLanes <= terms.end; k += kLanes) Step(k, column, kLanes, factors, sums);
      if (k < terms.end) Step(k, column, terms.end - k, factors, sums);
      MESHLOOM_UNROLL
      for (int i = 0; i < kRows * kColumns; ++i) {
        Floats& total = totals[i / kColumns][i % kColumns];
        total = AddRun(sums[i / kColumns][i % kColumns], factors[i % kColumns], total);
      }
    }
    MESHLOOM_UNROLL
    for (int i = 0; i < kRows * kColumns; ++i) {
      *reinterpret_cast<float*>(out_.At(i / kColumns, column + i % kColumns).data) +=
          hn::GetLane(hn::SumOfLanes(kFloats, totals[i / kColumns][i % kColumns]));
    }
  }

  const Decoder decode_;
  const WeightBlock block_;
  const WeightPlane plane_;
  const Tile x_;
  const Tile out_;
};

// These call `visit` with each Sweep that `rows` need.
template <typename Decoder, Widening kWidening>
HWY_INLINE void ForEachStrip(const WeightBlock& block, const WeightPlane& plane, int64_t rows,
                             auto visit) {
  int64_t row = 0;
  for (; row + kMostRows <= rows; row += kMostRows)
    visit(Sweep<Decoder, kWidening, kMostRows>(block, plane, row));
  if (rows - row >= 2)
    visit(Sweep<Decoder, kWidening, 2>(block, plane, std::exchange(row, row + 2)));
  if (row < rows) visit(Sweep<Decoder, kWidening, 1>(block, plane, row));
}

template <typename Decoder>
HWY_INLINE void ForPlane(const WeightBlock& block, const WeightPlane& plane, int64_t rows,
                         auto visit) {
  if (rows == 0) return visit(Sweep<Decoder, Widening::kWhole, 0>(block, plane, 0));
  const WeightOffsets offsets = block.rounds_to_bf16 ? WeightOffsets::kBoth : block.offsets;
  if (offsets <= (kIsInteger<Decoder> ? WeightOffsets::kSmallIntegerZeros : WeightOffsets::kNone)) {
    return ForEachStrip<Decoder, Widening::kCode>(block, plane, rows, visit);
  }
  if constexpr (kIsInteger<Decoder>) {
    if (offsets == WeightOffsets::kZeros)
      return ForEachStrip<Decoder, Widening::kMinusZero>(block, plane, rows, visit);
  }
  ForEachStrip<Decoder, Widening::kWhole>(block, plane, rows, visit);
}

HWY_INLINE void ForEachSweep(const WeightBlock& block, int64_t rows, auto visit) {
  for (const WeightPlane& plane : block.planes) {
    switch (plane.code->kind) {
      case ByteCode::Kind::kInteger:
        ForPlane<IntegerDecoder>(block, plane, rows, visit);
        break;
      case ByteCode::Kind::kSixteen:
        ForPlane<SixteenDecoder>(block, plane, rows, visit);
        break;
      case ByteCode::Kind::kFloat8:
        ForPlane<Float8Decoder>(block, plane, rows, visit);
        break;
      case ByteCode::Kind::kLookup:
        ForPlane<LookupDecoder>(block, plane, rows, visit);
        break;
    }
  }
}

// A few lines at a time, so that they stay in cache for every plane and row.
void SweepBlock(const WeightBlock& block, int64_t rows) {
  if (block.bytes.step == 1) {
    for (Terms terms = Terms::First(block, kLinesAtOnce); terms.begin < block.depth;
         terms.Advance(block, kLinesAtOnce)) {
      ForEachSweep(block, rows, [&](const auto& sweep) { sweep.Across(terms); });
    }
    return;
  }
  for (int64_t column = 0; column < block.columns; column += kLinesAtOnce) {
    const int64_t end = std::min(column + kLinesAtOnce, block.columns);
    ForEachSweep(block, rows, [&](const auto& sweep) { sweep.Along(column, end); });
  }
}

}  // namespace
}  // namespace meshloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace meshloom::cpu {

void ByteCode::Classify() {
  const auto all_are = [&](auto meaning) {
    for (uint32_t byte = 0; byte < values.size(); ++byte) {
      const float value = meaning(byte);
      if (value != values[byte] && !(std::isnan(value) && std::isnan(values[byte]))) return false;
    }
    return true;
  };
  mask = 0;
  for (uint32_t bit = 1; bit < values.size(); bit *= 2) {
    if (!all_are([&](uint32_t byte) { return values[byte ^ bit]; })) mask |= bit;
  }
  shift = mask == 0 ? 0 : std::countr_zero(mask);

  constexpr float kLargestOffset = 1 << 12;  // Which leaves the decoder's sums exact.
  for (const uint32_t sign : {0U, std::bit_floor(mask)}) {
    kind = Kind::kInteger;
    flip = sign;
    offset = -values[flip];
    const auto integer = [&](uint32_t byte) {
      return static_cast<float>(((byte & mask) ^ flip) >> shift) - offset;
    };
    if (std::abs(offset) <= kLargestOffset && offset == std::trunc(offset) && all_are(integer))
      return;
  }
  for (const TypeInfo& row : kTypes) {
    kind = Kind::kFloat8;
    float8 = row.type;
    if (IsCommonFloat8(float8) &&
        all_are([&](uint32_t byte) { return DecodeNarrowFloat(float8, byte); }))
      return;
  }
  shift = std::min(shift, 4);
  kind = mask >> shift < 16 ? Kind::kSixteen : Kind::kLookup;
}

void MultiplyQuantized(const WeightBlock& block, int64_t rows) {
  MESHLOOM_DISPATCH(SweepBlock)(block, rows);
}

void Dequantize(const WeightBlock& block) { MESHLOOM_DISPATCH(SweepBlock)(block, 0); }

}  // namespace meshloom::cpu
#endif
