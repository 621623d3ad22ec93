#pragma once

// The public DType has released numbers, and ElementType is free to change.

#include <algorithm>
#include <optional>
#include <utility>

#include <meshloom/array.h>

#include "ir/values/element_type.h"

namespace meshloom {

inline constexpr std::pair<DType, ElementType> kDTypes[] = {
    {DType::kBool, ElementType::kPred},
    {DType::kInt8, ElementType::kS8},
    {DType::kInt16, ElementType::kS16},
    {DType::kInt32, ElementType::kS32},
    {DType::kInt64, ElementType::kS64},
    {DType::kUint8, ElementType::kU8},
    {DType::kUint16, ElementType::kU16},
    {DType::kUint32, ElementType::kU32},
    {DType::kUint64, ElementType::kU64},
    {DType::kFloat8E4M3FN, ElementType::kF8E4M3FN},
    {DType::kFloat8E5M2, ElementType::kF8E5M2},
    {DType::kFloat16, ElementType::kF16},
    {DType::kBFloat16, ElementType::kBF16},
    {DType::kFloat32, ElementType::kF32},
    {DType::kFloat64, ElementType::kF64},
    {DType::kInt4, ElementType::kS4},
    {DType::kUint4, ElementType::kU4},
    {DType::kFloat8E3M4, ElementType::kF8E3M4},
    {DType::kFloat8E4M3, ElementType::kF8E4M3},
    {DType::kFloat8E4M3B11FNUZ, ElementType::kF8E4M3B11FNUZ},
    {DType::kFloat8E4M3FNUZ, ElementType::kF8E4M3FNUZ},
    {DType::kFloat8E5M2FNUZ, ElementType::kF8E5M2FNUZ},
    {DType::kFloat8E8M0FNU, ElementType::kF8E8M0FNU},
    {DType::kComplex64, ElementType::kC64},
    {DType::kComplex128, ElementType::kC128},
};
static_assert(std::ranges::count_if(kTypes, IsArrayType, &TypeInfo::type) == std::size(kDTypes));

// Nothing for a number that is no DType.
inline std::optional<ElementType> ElementTypeOf(DType type) {
  const auto* row = std::ranges::find(kDTypes, type, [](const auto& each) { return each.first; });
  return row != std::end(kDTypes) ? std::optional(row->second) : std::nullopt;
}

inline DType PublicType(ElementType type) {
  return std::ranges::find(kDTypes, type, [](const auto& each) { return each.second; })->first;
}

}  // namespace meshloom
