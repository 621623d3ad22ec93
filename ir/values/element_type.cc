#include "ir/values/element_type.h"

#include <algorithm>

#include "ir/enums.h"

namespace meshloom {
namespace {

static_assert(kTypes.size() == EnumSize<ElementType>());
static_assert(std::ranges::all_of(kTypes,
                                  [](const TypeInfo& row) { return &Info(row.type) == &row; }));

ElementType OfWidth(TypeInfo::Kind kind, int bytes) {
  return std::ranges::find_if(
             kTypes, [&](const TypeInfo& row) { return row.kind == kind && row.bits == 8 * bytes; })
      ->type;
}

}  // namespace

std::optional<ElementType> ElementTypeNamed(absl::string_view name,
                                            const char* TypeInfo::* column) {
  for (const TypeInfo& row : kTypes) {
    if (row.*column == name && !name.empty() && row.type != ElementType::kTuple) return row.type;
  }
  return std::nullopt;
}

ElementType ComputeType(ElementType type) {
  if (IsNarrowFloat(type)) return ElementType::kF32;
  if (!IsInteger(type) || BitWidth(type) >= 32) return type;
  return IsSigned(type) ? ElementType::kS32 : ElementType::kU32;
}

ElementType SignedOfWidth(int bytes) { return OfWidth(TypeInfo::kSigned, bytes); }
ElementType UnsignedOfWidth(int bytes) { return OfWidth(TypeInfo::kUnsigned, bytes); }

}  // namespace meshloom
