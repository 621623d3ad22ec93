#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <absl/strings/string_view.h>

namespace meshloom {

// Each has a row in kTypes. A pred is stored as one byte, 0 or 1; nibbles.h says how s4 and u4 are,
// and pairs.h how complex numbers are.
enum class ElementType : uint8_t {
  kPred,
  kS4,
  kS8,
  kS16,
  kS32,
  kS64,
  kU4,
  kU8,
  kU16,
  kU32,
  kU64,
  kF8E3M4,
  kF8E4M3,
  kF8E4M3B11FNUZ,
  kF8E4M3FN,
  kF8E4M3FNUZ,
  kF8E5M2,
  kF8E5M2FNUZ,
  kF8E8M0FNU,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  kToken,
  kTuple,
};

struct FloatFormat {
  // Which codes are not ordinary numbers.
  enum Specials : uint8_t {
    kIeee,            // The last exponent holds the infinities and NaNs.
    kLastIsNan,       // The magnitude with every bit set. There is no infinity.
    kMinusZeroIsNan,  // There is no infinity, and one zero.
    kPowersOfTwo,     // The last code is NaN. There is no sign, infinity or zero.
  };

  int exponent_bits = 0;
  int mantissa_bits = 0;  // Without the implicit leading one.
  Specials specials = kIeee;
  int extra_bias = 0;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1 + extra_bias; }
  constexpr bool has_infinity() const { return specials == kIeee; }
  constexpr bool has_zero() const { return specials != kPowersOfTwo; }
  constexpr bool has_minus_zero() const { return specials == kIeee || specials == kLastIsNan; }
  // Of the largest number.
  constexpr int max_exponent() const {
    return (1 << exponent_bits) - 1 - bias() - (has_infinity() || !has_zero() ? 1 : 0);
  }
};

// Everything that is true of a type.
struct TypeInfo {
  enum Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex, kNoArray };

  ElementType type;
  Kind kind;
  int bits;
  const char* name;  // In HLO text.
  const char* numpy_name = "";
  // NumPy has no codes for ml_dtypes' floats. It stores bfloat16 as two raw bytes, and float8_e5m2
  // under a code that it cannot read back.
  const char* npy_code = "";
  const char* safetensors_name = "";
  FloatFormat format;
};

// clang-format off
inline constexpr auto kTypes = [] {
  using enum ElementType;
  using enum TypeInfo::Kind;
  using enum FloatFormat::Specials;
  return std::to_array<TypeInfo>({
    {kPred,           kBool,     8,   "pred",          "bool",               "b1",  "BOOL"},
    {kS4,             kSigned,   4,   "s4",            "int4"},
    {kS8,             kSigned,   8,   "s8",            "int8",               "i1",  "I8"},
    {kS16,            kSigned,   16,  "s16",           "int16",              "i2",  "I16"},
    {kS32,            kSigned,   32,  "s32",           "int32",              "i4",  "I32"},
    {kS64,            kSigned,   64,  "s64",           "int64",              "i8",  "I64"},
    {kU4,             kUnsigned, 4,   "u4",            "uint4"},
    {kU8,             kUnsigned, 8,   "u8",            "uint8",              "u1",  "U8"},
    {kU16,            kUnsigned, 16,  "u16",           "uint16",             "u2",  "U16"},
    {kU32,            kUnsigned, 32,  "u32",           "uint32",             "u4",  "U32"},
    {kU64,            kUnsigned, 64,  "u64",           "uint64",             "u8",  "U64"},
    {kF8E3M4,         kFloat,    8,   "f8e3m4",        "float8_e3m4",        "V1",  "",            {3, 4}},
    {kF8E4M3,         kFloat,    8,   "f8e4m3",        "float8_e4m3",        "V1",  "",            {4, 3}},
    {kF8E4M3B11FNUZ,  kFloat,    8,   "f8e4m3b11fnuz", "float8_e4m3b11fnuz", "V1",  "",            {4, 3, kMinusZeroIsNan, 4}},
    {kF8E4M3FN,       kFloat,    8,   "f8e4m3fn",      "float8_e4m3fn",      "V1",  "F8_E4M3",     {4, 3, kLastIsNan}},
    {kF8E4M3FNUZ,     kFloat,    8,   "f8e4m3fnuz",    "float8_e4m3fnuz",    "V1",  "F8_E4M3FNUZ", {4, 3, kMinusZeroIsNan, 1}},
    {kF8E5M2,         kFloat,    8,   "f8e5m2",        "float8_e5m2",        "f1",  "F8_E5M2",     {5, 2}},
    {kF8E5M2FNUZ,     kFloat,    8,   "f8e5m2fnuz",    "float8_e5m2fnuz",    "V1",  "F8_E5M2FNUZ", {5, 2, kMinusZeroIsNan, 1}},
    {kF8E8M0FNU,      kFloat,    8,   "f8e8m0fnu",     "float8_e8m0fnu",     "V1",  "F8_E8M0",     {8, 0, kPowersOfTwo}},
    {kF16,            kFloat,    16,  "f16",           "float16",            "f2",  "F16",         {5, 10}},
    {kBF16,           kFloat,    16,  "bf16",          "bfloat16",           "V2",  "BF16",        {8, 7}},
    {kF32,            kFloat,    32,  "f32",           "float32",            "f4",  "F32",         {8, 23}},
    {kF64,            kFloat,    64,  "f64",           "float64",            "f8",  "F64",         {11, 52}},
    {kC64,            kComplex,  64,  "c64",           "complex64",          "c8",  "C64"},
    {kC128,           kComplex,  128, "c128",          "complex128",         "c16"},
    {kToken,          kNoArray,  0,   "token"},
    {kTuple,          kNoArray,  0,   "tuple"},
  });
}();
// clang-format on

constexpr const TypeInfo& Info(ElementType type) { return kTypes[static_cast<int>(type)]; }

constexpr absl::string_view Name(ElementType type) { return Info(type).name; }
constexpr int BitWidth(ElementType type) { return Info(type).bits; }
constexpr int ByteWidth(ElementType type) { return (BitWidth(type) + 7) / 8; }
constexpr int64_t ByteCount(ElementType type, int64_t elements) {
  return (elements * BitWidth(type) + 7) / 8;
}
constexpr FloatFormat FormatOf(ElementType type) { return Info(type).format; }

constexpr bool IsArrayType(ElementType t) { return Info(t).kind != TypeInfo::kNoArray; }
constexpr bool IsSigned(ElementType t) { return Info(t).kind == TypeInfo::kSigned; }
constexpr bool IsUnsigned(ElementType t) { return Info(t).kind == TypeInfo::kUnsigned; }
constexpr bool IsInteger(ElementType t) { return IsSigned(t) || IsUnsigned(t); }
constexpr bool IsNibble(ElementType t) { return BitWidth(t) == 4; }
constexpr bool IsFloat(ElementType t) { return Info(t).kind == TypeInfo::kFloat; }
constexpr bool IsNarrowFloat(ElementType t) { return IsFloat(t) && BitWidth(t) < 32; }
constexpr bool IsFloat8(ElementType t) { return IsFloat(t) && BitWidth(t) == 8; }
// Those that processors and matmul libraries have instructions for.
constexpr bool IsCommonFloat8(ElementType t) {
  return t == ElementType::kF8E4M3FN || t == ElementType::kF8E5M2;
}
constexpr bool IsRareFloat8(ElementType t) { return IsFloat8(t) && !IsCommonFloat8(t); }
constexpr bool IsComplex(ElementType t) { return Info(t).kind == TypeInfo::kComplex; }
constexpr bool IsInexact(ElementType t) { return IsFloat(t) || IsComplex(t); }

// The type of a complex number's two parts. Any other type is its own.
constexpr ElementType PartType(ElementType t) {
  return t == ElementType::kC64    ? ElementType::kF32
         : t == ElementType::kC128 ? ElementType::kF64
                                   : t;
}
constexpr ElementType ComplexOf(ElementType part) {
  return PartType(part) == ElementType::kF64 ? ElementType::kC128 : ElementType::kC64;
}

// Whether one float type has every value of another.
constexpr bool HoldsEveryValue(ElementType wide, ElementType narrow) {
  const FloatFormat to = FormatOf(wide), from = FormatOf(narrow);
  return wide == narrow ||
         (BitWidth(wide) > BitWidth(narrow) && to.mantissa_bits >= from.mantissa_bits &&
          to.max_exponent() >= from.max_exponent());
}

// The type that has `name` in one of the table's columns of names.
std::optional<ElementType> ElementTypeNamed(absl::string_view name,
                                            const char* TypeInfo::* column = &TypeInfo::name);

// The type that arithmetic on `type` runs in: f32 for narrow floats, 32 bits for narrow integers.
ElementType ComputeType(ElementType type);

ElementType SignedOfWidth(int bytes);
ElementType UnsignedOfWidth(int bytes);

class TypeSet {
 public:
  constexpr TypeSet() = default;
  constexpr explicit TypeSet(auto has) {
    for (const TypeInfo& row : kTypes) bits_ |= has(row.type) ? Bit(row.type) : 0;
  }

  constexpr bool contains(ElementType type) const { return (bits_ & Bit(type)) != 0; }

 private:
  static constexpr uint64_t Bit(ElementType type) { return uint64_t{1} << static_cast<int>(type); }

  uint64_t bits_ = 0;
};

}  // namespace meshloom
