#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include <absl/strings/string_view.h>

namespace meshloom {

// Each has a row in kTypes. A pred is stored as one byte, 0 or 1; nibbles.h says how s4 and u4 are.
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
  kF8E4M3FN,
  kF8E5M2,
  kF16,
  kBF16,
  kF32,
  kF64,
  kToken,
  kTuple,
};

struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;  // Without the implicit leading one.
  // Without one, the only NaN has every bit set, and the rest of its exponent is finite.
  bool has_infinity = true;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

// Everything that is true of a type.
struct TypeInfo {
  enum Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kNoArray };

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
  return std::to_array<TypeInfo>({
      {kPred,     kBool,     8,  "pred",     "bool",          "b1", "BOOL"},
      {kS4,       kSigned,   4,  "s4",       "int4"},
      {kS8,       kSigned,   8,  "s8",       "int8",          "i1", "I8"},
      {kS16,      kSigned,   16, "s16",      "int16",         "i2", "I16"},
      {kS32,      kSigned,   32, "s32",      "int32",         "i4", "I32"},
      {kS64,      kSigned,   64, "s64",      "int64",         "i8", "I64"},
      {kU4,       kUnsigned, 4,  "u4",       "uint4"},
      {kU8,       kUnsigned, 8,  "u8",       "uint8",         "u1", "U8"},
      {kU16,      kUnsigned, 16, "u16",      "uint16",        "u2", "U16"},
      {kU32,      kUnsigned, 32, "u32",      "uint32",        "u4", "U32"},
      {kU64,      kUnsigned, 64, "u64",      "uint64",        "u8", "U64"},
      {kF8E4M3FN, kFloat,    8,  "f8e4m3fn", "float8_e4m3fn", "V1", "F8_E4M3", {4, 3, false}},
      {kF8E5M2,   kFloat,    8,  "f8e5m2",   "float8_e5m2",   "f1", "F8_E5M2", {5, 2}},
      {kF16,      kFloat,    16, "f16",      "float16",       "f2", "F16",     {5, 10}},
      {kBF16,     kFloat,    16, "bf16",     "bfloat16",      "V2", "BF16",    {8, 7}},
      {kF32,      kFloat,    32, "f32",      "float32",       "f4", "F32",     {8, 23}},
      {kF64,      kFloat,    64, "f64",      "float64",       "f8", "F64",     {11, 52}},
      {kToken,    kNoArray,  0,  "token"},
      {kTuple,    kNoArray,  0,  "tuple"},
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
