#pragma once

#include <cstddef>
#include <string_view>

namespace meshloom {

// GCC and Clang spell a value that has no enumerator as a cast.
template <auto kValue>
constexpr bool IsEnumerator() {
  return std::string_view(__PRETTY_FUNCTION__).find("= (") == std::string_view::npos;
}

// Of a scoped enum whose enumerators count up from zero.
template <typename Enum, size_t kAtLeast = 0>
constexpr size_t EnumSize() {
  if constexpr (IsEnumerator<static_cast<Enum>(kAtLeast)>()) {
    return EnumSize<Enum, kAtLeast + 1>();
  } else {
    return kAtLeast;
  }
}

}  // namespace meshloom
