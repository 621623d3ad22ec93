#include "ir/ops/attributes.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include <absl/hash/hash.h>
#include <absl/strings/string_view.h>

namespace meshloom {
namespace {

// Mixes in the fields that tell attributes apart cheaply. Equality decides about the rest.
class Hasher {
 public:
  size_t hash() const { return hash_; }

  template <typename T>
  void Mix(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      hash_ = (hash_ ^ static_cast<size_t>(value)) * 0x9E3779B97F4A7C15 + 1;
    }
  }
  template <typename T>
  void Mix(const std::vector<T>& values) {
    Mix(values.size());
    for (const T& value : values) Mix(value);
  }
  void Mix(const SliceRange& range) { Mix(Dims{range.start, range.limit, range.stride}); }
  void Mix(const Padding& padding) { Mix(Dims{padding.low, padding.high, padding.interior}); }
  void Mix(const Literal& value) {
    constexpr int64_t kPrefixBytes = 256;
    Mix(absl::Hash<absl::string_view>()(absl::string_view(
        reinterpret_cast<const char*>(value.data()), std::min(value.byte_size(), kPrefixBytes))));
  }

 private:
  size_t hash_ = 0;
};

const std::shared_ptr<const Attributes>& SharedNoAttrs() {
  static const auto* const shared =
      new std::shared_ptr<const Attributes>(std::make_shared<const Attributes>());
  return *shared;
}

}  // namespace

Attrs::Attrs() : variant_(SharedNoAttrs()) {}

Attrs::Attrs(size_t index, void* value) {
  boost::mp11::mp_with_index<std::variant_size_v<Attributes>>(index, [&](auto alternative) {
    auto& attrs = *static_cast<std::variant_alternative_t<alternative, Attributes>*>(value);
    variant_ =
        std::make_shared<const Attributes>(std::in_place_index<alternative>, std::move(attrs));
  });
}

size_t Attrs::Hash() const {
  Hasher hasher;
  hasher.Mix(variant_->index());
  std::visit(
      [&]<typename T>(const T& attrs) {
        T::Fields(attrs, [&](const char* /*name*/, const auto& field) { hasher.Mix(field); });
      },
      *variant_);
  if (const auto* parameter = std::get_if<ParameterAttrs>(variant_.get())) {
    hasher.Mix(parameter->number);
  }
  if (const auto* constant = std::get_if<ConstantAttrs>(variant_.get())) {
    if (constant->value) hasher.Mix(*constant->value);
  }
  return hasher.hash();
}

bool Attrs::operator==(const Attrs& other) const {
  return variant_ == other.variant_ || *variant_ == *other.variant_;
}

Dims MemoryOrder(absl::Span<const Dims> layouts, size_t array, int64_t rank) {
  if (layouts.empty() || layouts[array].empty()) return Sequence(0, rank);
  return {layouts[array].rbegin(), layouts[array].rend()};
}

}  // namespace meshloom
