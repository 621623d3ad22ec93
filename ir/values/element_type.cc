#include "ir/values/element_type.h"

#include <bit>
#include <iterator>

namespace meshloom {
namespace {

struct TypeInfo {
  absl::string_view name;
  int bytes;
};

// In the order of ElementType.
constexpr TypeInfo kTypes[] = {
    {"pred", 1}, {"s8", 1},  {"s16", 2}, {"s32", 4},      {"s64", 8},    {"u8", 1},
    {"u16", 2},  {"u32", 4}, {"u64", 8}, {"f8e4m3fn", 1}, {"f8e5m2", 1}, {"f16", 2},
    {"bf16", 2}, {"f32", 4}, {"f64", 8}, {"token", 0},    {"tuple", 0},
};
static_assert(std::size(kTypes) == static_cast<int>(ElementType::kTuple) + 1);

ElementType Widened(ElementType one_byte, int bytes) {
  return static_cast<ElementType>(static_cast<int>(one_byte) + std::countr_zero<unsigned>(bytes));
}

}  // namespace

absl::string_view Name(ElementType type) { return kTypes[static_cast<int>(type)].name; }

std::optional<ElementType> ElementTypeNamed(absl::string_view name) {
  for (int i = static_cast<int>(ElementType::kToken); i >= 0; --i) {
    if (kTypes[i].name == name) return static_cast<ElementType>(i);
  }
  return std::nullopt;
}

int ByteWidth(ElementType type) { return kTypes[static_cast<int>(type)].bytes; }

ElementType ComputeType(ElementType type) {
  if (IsNarrowFloat(type)) return ElementType::kF32;
  if (!IsInteger(type) || ByteWidth(type) >= 4) return type;
  return IsSigned(type) ? ElementType::kS32 : ElementType::kU32;
}

ElementType SignedOfWidth(int bytes) { return Widened(ElementType::kS8, bytes); }
ElementType UnsignedOfWidth(int bytes) { return Widened(ElementType::kU8, bytes); }

}  // namespace meshloom
