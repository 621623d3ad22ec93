#include "backend_cpu/simd/vector_primitives.h"

#include <utility>

#include "backend_cpu/simd/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend_cpu/simd/vector_primitives.cc"
#include <hwy/foreach_target.h>
#include "backend_cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace meshloom::cpu::HWY_NAMESPACE {
namespace {

using enum Opcode;

// Reads one row of an input. A repeated element is read from a vector of copies, so one loop
// serves every mixture of inputs.
class RowReader {
 public:
  HWY_INLINE void Start(const Tile& tile, int64_t row, std::byte* spare) {
    at_ = tile.data + row * tile.pitch;
    advance_ = tile.step * kLanes;
    if (advance_ != 0) return;
    StoreVector(LoadSplat(at_), spare);
    at_ = spare;
  }

  HWY_INLINE Floats Next() { return LoadVector(std::exchange(at_, at_ + advance_)); }
  HWY_INLINE Floats Last(int64_t count) const { return LoadFirst(at_, count); }

 private:
  const std::byte* at_;
  int64_t advance_;
};

// Whether the rows of a tile can be seen as one.
HWY_INLINE bool IsFlat(const Tile& tile, int64_t cols) {
  return cols == 1 ? tile.pitch == 0 || tile.pitch == sizeof(float)
                   : tile.pitch == cols * tile.step;
}

template <auto kFunction, size_t... kIndex>
HWY_INLINE void MapWith(const Tile* tiles, const int32_t* slots, int64_t rows, int64_t cols,
                        std::index_sequence<kIndex...>) {
  const Tile out = tiles[slots[0]];
  Tile in[] = {tiles[slots[kIndex + 1]]...};
  if (rows > 1 && out.pitch == cols * sizeof(float) && (IsFlat(in[kIndex], cols) && ...)) {
    ((in[kIndex].step = in[kIndex].pitch == 0 ? 0 : sizeof(float)), ...);
    cols *= std::exchange(rows, 1);
  }
  HWY_ALIGN std::byte spare[sizeof...(kIndex)][kVectorBytes];
  RowReader readers[sizeof...(kIndex)];
  for (int64_t r = 0; r < rows; ++r) {
    (readers[kIndex].Start(in[kIndex], r, spare[kIndex]), ...);
    std::byte* to = out.data + r * out.pitch;
    for (std::byte* end = to + cols / kLanes * kVectorBytes; to != end; to += kVectorBytes) {
      StoreVector(kFunction(readers[kIndex].Next()...), to);
    }
    if (const int64_t left = cols % kLanes; left != 0) {
      StoreFirst(kFunction(readers[kIndex].Last(left)...), to, left);
    }
  }
}

template <auto kFunction, int kArity>
void Map(const Tile* tiles, const int32_t* slots, int64_t rows, int64_t cols) {
  MapWith<kFunction>(tiles, slots, rows, cols, std::make_index_sequence<kArity>());
}

// Integers and preds travel through the loops as the bits of floats.
template <typename T>
HWY_INLINE auto As(Floats x) {
  return hn::BitCast(hn::ScalableTag<T>(), x);
}

HWY_INLINE Floats FromMask(auto mask) {
  return hn::IfThenElseZero(hn::RebindMask(kFloats, mask), AsFloats(hn::Set(kWords, 1)));
}

template <Opcode kOpcode, typename T = uint32_t>
HWY_INLINE Floats Integer(Floats x, Floats y) {
  const auto a = As<T>(x);
  const auto b = As<T>(y);
  if constexpr (kOpcode == kAdd) return AsFloats(a + b);
  if constexpr (kOpcode == kSubtract) return AsFloats(a - b);
  if constexpr (kOpcode == kMultiply) return AsFloats(a * b);
  if constexpr (kOpcode == kAnd) return AsFloats(hn::And(a, b));
  if constexpr (kOpcode == kOr) return AsFloats(hn::Or(a, b));
  if constexpr (kOpcode == kXor) return AsFloats(hn::Xor(a, b));
  if constexpr (kOpcode == kMaximum) return AsFloats(hn::Max(a, b));
  if constexpr (kOpcode == kMinimum) return AsFloats(hn::Min(a, b));
}

template <Opcode kOpcode>
HWY_INLINE Floats Shift(Floats x, Floats by) {
  const Words count = hn::Min(AsWords(by), hn::Set(kWords, 31));
  if constexpr (kOpcode == kShiftRightArithmetic) return AsFloats(AsInts(x) >> AsInts(count));
  const Words shifted = kOpcode == kShiftLeft ? AsWords(x) << count : AsWords(x) >> count;
  return AsFloats(hn::IfThenElseZero(hn::Eq(count, AsWords(by)), shifted));
}

template <Comparison kDirection, typename T>
HWY_INLINE Floats Compare(Floats x, Floats y) {
  using enum Comparison;
  const auto a = As<T>(kDirection == kGt || kDirection == kGe ? y : x);
  const auto b = As<T>(kDirection == kGt || kDirection == kGe ? x : y);
  if constexpr (kDirection == kEq) return FromMask(hn::Eq(a, b));
  if constexpr (kDirection == kNe) return FromMask(hn::Not(hn::Eq(a, b)));
  if constexpr (kDirection == kLt || kDirection == kGt) return FromMask(hn::Lt(a, b));
  return FromMask(hn::Or(hn::Lt(a, b), hn::Eq(a, b)));
}

HWY_INLINE Floats Identity(Floats x) { return x; }
HWY_INLINE Floats Complement(Floats x) { return AsFloats(hn::Not(AsWords(x))); }
HWY_INLINE Floats NegateInteger(Floats x) { return AsFloats(hn::Zero(kWords) - AsWords(x)); }
HWY_INLINE Floats IsZero(Floats x) { return FromMask(hn::Eq(AsWords(x), hn::Zero(kWords))); }
HWY_INLINE Floats FromSigned(Floats x) { return hn::ConvertTo(kFloats, AsInts(x)); }
HWY_INLINE Floats EncodeBf16(Floats x) { return AsFloats(hn::ShiftRight<16>(RoundUpperHalf(x))); }
HWY_INLINE Floats DecodeBf16(Floats x) { return AsFloats(hn::ShiftLeft<16>(AsWords(x))); }

HWY_INLINE Floats Select(Floats pred, Floats a, Floats b) {
  return hn::IfThenElse(hn::RebindMask(kFloats, hn::Eq(AsWords(pred), hn::Zero(kWords))), b, a);
}

#if MESHLOOM_X86_VECTORS
HWY_INLINE Floats Floor(Floats x) { return hn::Floor(x); }
HWY_INLINE Floats Ceiling(Floats x) { return hn::Ceil(x); }
HWY_INLINE Floats FusedMultiplyAdd(Floats a, Floats b, Floats c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Floats RoundToEven(Floats x) { return hn::Round(x); }
HWY_INLINE Floats ToSigned(Floats x) {
  return AsFloats(hn::ConvertTo(kInts, hn::IfThenZeroElse(hn::IsNaN(x), x)));
}
HWY_INLINE Floats RoundToF16(Floats x) {
  return hn::PromoteTo(kFloats, hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(kFloats)>(), x));
}
#endif

Primitive FloatPrimitive(Opcode opcode) {
  switch (opcode) {
    case kAbs:
      return Map<Absolute, 1>;
    case kCos:
      return Map<Sinusoid<true>, 1>;
    case kErf:
      return Map<Erf, 1>;
    case kExp:
      return Map<Exp, 1>;
    case kExp2:
      return Map<Exp2, 1>;
    case kExpm1:
      return Map<Expm1, 1>;
    case kLog:
      return Map<Log<false>, 1>;
    case kLog2:
      return Map<Log<true>, 1>;
    case kLog1p:
      return Map<Log1p, 1>;
    case kNegate:
      return Map<Negate, 1>;
    case kRsqrt:
      return Map<ReciprocalRoot, 1>;
    case kSin:
      return Map<Sinusoid<false>, 1>;
    case kSqrt:
      return Map<SquareRoot, 1>;
    case kTanh:
      return Map<Tanh, 1>;
    case kAdd:
      return Map<Add, 2>;
    case kDivide:
      return Map<Divide, 2>;
    case kMaximum:
      return Map<Maximum, 2>;
    case kMinimum:
      return Map<Minimum, 2>;
    case kMultiply:
      return Map<Multiply, 2>;
    case kSubtract:
      return Map<Subtract, 2>;
#if MESHLOOM_X86_VECTORS
    case kCeil:
      return Map<Ceiling, 1>;
    case kFma:
      return Map<FusedMultiplyAdd, 3>;
    case kFloor:
      return Map<Floor, 1>;
    case kRoundNearestEven:
      return Map<RoundToEven, 1>;
#endif
    default:
      return nullptr;
  }
}

Primitive PrimitiveFor(Opcode opcode, ElementType type) {
  if (LaneBytes(type) != sizeof(float)) return nullptr;
  if (opcode == kCopy) return Map<Identity, 1>;
  if (opcode == kSelect) return Map<Select, 3>;
  if (type == ElementType::kF32) return FloatPrimitive(opcode);
  switch (opcode) {
    case kNot:
      return type == ElementType::kPred ? Map<IsZero, 1> : Map<Complement, 1>;
    case kNegate:
      return Map<NegateInteger, 1>;
    case kAdd:
      return Map<Integer<kAdd>, 2>;
    case kSubtract:
      return Map<Integer<kSubtract>, 2>;
    case kMultiply:
      return Map<Integer<kMultiply>, 2>;
    case kAnd:
      return Map<Integer<kAnd>, 2>;
    case kOr:
      return Map<Integer<kOr>, 2>;
    case kXor:
      return Map<Integer<kXor>, 2>;
    case kMaximum:
      return type == ElementType::kS32 ? Map<Integer<kMaximum, int32_t>, 2>
                                       : Map<Integer<kMaximum>, 2>;
    case kMinimum:
      return type == ElementType::kS32 ? Map<Integer<kMinimum, int32_t>, 2>
                                       : Map<Integer<kMinimum>, 2>;
    case kShiftLeft:
      return Map<Shift<kShiftLeft>, 2>;
    case kShiftRightArithmetic:
      return Map<Shift<kShiftRightArithmetic>, 2>;
    case kShiftRightLogical:
      return Map<Shift<kShiftRightLogical>, 2>;
    default:
      return nullptr;
  }
}

template <typename T>
Primitive CompareOn(Comparison direction) {
  using enum Comparison;
  constexpr Primitive kInOrder[] = {Map<Compare<kEq, T>, 2>, Map<Compare<kNe, T>, 2>,
                                    Map<Compare<kLt, T>, 2>, Map<Compare<kLe, T>, 2>,
                                    Map<Compare<kGt, T>, 2>, Map<Compare<kGe, T>, 2>};
  return kInOrder[static_cast<int>(direction)];
}

Primitive CompareFor(Comparison direction, ElementType type) {
  if (LaneBytes(type) != sizeof(float)) return nullptr;
  if (type == ElementType::kF32) return CompareOn<float>(direction);
  return type == ElementType::kS32 ? CompareOn<int32_t>(direction) : CompareOn<uint32_t>(direction);
}

Primitive ConvertFor(ElementType from, ElementType to) {
  if (LaneBytes(from) != sizeof(float) || LaneBytes(to) != sizeof(float)) return nullptr;
  if (from == to || (from != ElementType::kF32 && IsInteger(to))) return Map<Identity, 1>;
  if (to == ElementType::kF32 && from != ElementType::kU32) return Map<FromSigned, 1>;
#if MESHLOOM_X86_VECTORS
  if (to == ElementType::kS32) return Map<ToSigned, 1>;
#endif
  return nullptr;
}

Primitive NarrowFor(NarrowOp::Mode mode, ElementType narrow) {
#if MESHLOOM_X86_VECTORS
  if (narrow == ElementType::kF16 && mode == NarrowOp::Mode::kRound) return Map<RoundToF16, 1>;
#endif
  if (narrow != ElementType::kBF16) return nullptr;
  if (mode == NarrowOp::Mode::kRound) return Map<RoundToBf16, 1>;
  return mode == NarrowOp::Mode::kEncode ? Map<EncodeBf16, 1> : Map<DecodeBf16, 1>;
}

template <Opcode kOpcode>
struct Folding {
  static constexpr float kIdentity = kOpcode == kAdd       ? -0.f
                                     : kOpcode == kMaximum ? -kInfinity
                                                           : kInfinity;

  static HWY_INLINE Floats Combine(Floats total, Floats x) {
    if (kOpcode == kAdd) return total + x;
    if (!MESHLOOM_X86_VECTORS) return kOpcode == kMaximum ? Maximum(total, x) : Minimum(total, x);
    // These keep a total that is NaN, since it is their second operand. They do not tell the zeros
    // apart, but a term's sign can settle the result's.
    const Floats best = kOpcode == kMaximum
                            ? hn::AndNot(hn::AndNot(x, Splat(-0.f)), hn::Max(x, total))
                            : hn::Or(hn::And(x, Splat(-0.f)), hn::Min(x, total));
    return hn::IfThenElse(hn::IsNaN(x), x, best);
  }

  static HWY_INLINE Floats Across(Floats v) {
    if (kOpcode == kAdd) return hn::SumOfLanes(kFloats, v);
    if (!hn::AllFalse(kFloats, hn::IsNaN(v))) return Splat(std::nanf(""));
    return kOpcode == kMaximum ? hn::CopySign(hn::MaxOfLanes(kFloats, v),
                                              AsFloats(hn::MaxOfLanes(kInts, AsInts(v))))
                               : hn::CopySign(hn::MinOfLanes(kFloats, v),
                                              AsFloats(hn::MinOfLanes(kInts, AsInts(v))));
  }
};

// The input of a fold: one tile, or the product of two.
template <bool kProduct>
struct FoldInput {
  HWY_INLINE void Start(const Tile* tiles, const int32_t* slots, int64_t row, std::byte* spare) {
    a.Start(tiles[slots[1]], row, spare);
    if (kProduct) b.Start(tiles[slots[2]], row, spare + kVectorBytes);
  }
  HWY_INLINE Floats Next() { return kProduct ? a.Next() * b.Next() : a.Next(); }
  HWY_INLINE Floats Last(int64_t n) const { return kProduct ? a.Last(n) * b.Last(n) : a.Last(n); }

  RowReader a;
  RowReader b;
};

template <Opcode kOpcode, bool kProduct>
void FoldEachRow(const Tile* tiles, const int32_t* slots, int64_t rows, int64_t cols) {
  using Op = Folding<kOpcode>;
  HWY_ALIGN std::byte spare[2 * kVectorBytes];
  FoldInput<kProduct> input;
  const Floats identity = Splat(Op::kIdentity);
  for (int64_t r = 0; r < rows; ++r) {
    input.Start(tiles, slots, r, spare);
    Floats a = identity, b = identity, c = identity, d = identity;
    int64_t left = cols;
    for (; left >= 4 * kLanes; left -= 4 * kLanes) {
      a = Op::Combine(a, input.Next());
      b = Op::Combine(b, input.Next());
      c = Op::Combine(c, input.Next());
      d = Op::Combine(d, input.Next());
    }
    for (; left >= kLanes; left -= kLanes) a = Op::Combine(a, input.Next());
    if (left != 0) {
      b = Op::Combine(b, hn::IfThenElse(hn::FirstN(kFloats, left), input.Last(left), identity));
    }
    std::byte* result = tiles[slots[0]].At(r, 0).data;
    const Floats total = Op::Across(Op::Combine(Op::Combine(a, b), Op::Combine(c, d)));
    const float combined = hn::GetLane(Op::Combine(LoadSplat(result), total));
    std::memcpy(result, &combined, sizeof(combined));
  }
}

template <Opcode kOpcode, bool kProduct>
void FoldEachColumn(const Tile* tiles, const int32_t* slots, int64_t rows, int64_t cols) {
  using Op = Folding<kOpcode>;
  HWY_ALIGN std::byte spare[2 * kVectorBytes];
  FoldInput<kProduct> input;
  for (int64_t r = 0; r < rows; ++r) {
    input.Start(tiles, slots, r, spare);
    std::byte* result = tiles[slots[0]].data;
    int64_t left = cols;
    for (; left >= kLanes; left -= kLanes, result += kVectorBytes) {
      StoreVector(Op::Combine(LoadVector(result), input.Next()), result);
    }
    if (left != 0) StoreFirst(Op::Combine(LoadFirst(result, left), input.Last(left)), result, left);
  }
}

template <Opcode kOpcode, bool kProduct = false>
Primitive Fold(bool along_rows) {
  return along_rows ? FoldEachRow<kOpcode, kProduct> : FoldEachColumn<kOpcode, kProduct>;
}

Primitive FoldFor(Opcode combiner, bool along_rows, bool product) {
  if (combiner == kAdd) return product ? Fold<kAdd, true>(along_rows) : Fold<kAdd>(along_rows);
  if (combiner == kMaximum && !product) return Fold<kMaximum>(along_rows);
  if (combiner == kMinimum && !product) return Fold<kMinimum>(along_rows);
  return nullptr;
}

}  // namespace
}  // namespace meshloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace meshloom::cpu {

Primitive FindVectorPrimitive(Opcode opcode, ElementType type) {
  return MESHLOOM_DISPATCH(PrimitiveFor)(opcode, type);
}

Primitive FindVectorCompare(Comparison direction, ElementType type) {
  return MESHLOOM_DISPATCH(CompareFor)(direction, type);
}

Primitive FindVectorConvert(ElementType from, ElementType to) {
  return MESHLOOM_DISPATCH(ConvertFor)(from, to);
}

Primitive FindVectorNarrow(NarrowOp::Mode mode, ElementType narrow) {
  return MESHLOOM_DISPATCH(NarrowFor)(mode, narrow);
}

Primitive FindFold(Opcode combiner, bool along_rows, bool product) {
  return MESHLOOM_DISPATCH(FoldFor)(combiner, along_rows, product);
}

}  // namespace meshloom::cpu
#endif
