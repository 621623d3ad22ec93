#pragma once

#include <cstdint>
#include <optional>

#include <absl/strings/string_view.h>

namespace meshloom {

// A pred is stored as one byte, 0 or 1.
enum class ElementType : uint8_t {
  kPred,
  kS8,
  kS16,
  kS32,
  kS64,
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

// The spelling in HLO text, such as "bf16".
absl::string_view Name(ElementType type);
std::optional<ElementType> ElementTypeNamed(absl::string_view name);

// Zero for tokens and tuples.
int ByteWidth(ElementType type);

constexpr bool IsSigned(ElementType t) { return t >= ElementType::kS8 && t <= ElementType::kS64; }
constexpr bool IsUnsigned(ElementType t) { return t >= ElementType::kU8 && t <= ElementType::kU64; }
constexpr bool IsInteger(ElementType t) { return IsSigned(t) || IsUnsigned(t); }
constexpr bool IsFloat(ElementType t) {
  return t >= ElementType::kF8E4M3FN && t <= ElementType::kF64;
}
constexpr bool IsNarrowFloat(ElementType t) { return IsFloat(t) && t < ElementType::kF32; }
constexpr bool IsFloat8(ElementType t) { return IsFloat(t) && t < ElementType::kF16; }

// The type that arithmetic on `type` runs in: f32 for narrow floats, 32 bits for narrow integers.
ElementType ComputeType(ElementType type);

ElementType SignedOfWidth(int bytes);
ElementType UnsignedOfWidth(int bytes);

}  // namespace meshloom
