#include "ir/values/literal.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include "ir/values/narrow_float.h"
#include "ir/values/nibbles.h"
#include "ir/values/pairs.h"
#include "ir/values/word.h"

namespace meshloom {
namespace {

// calloc, because fresh pages need no clearing.
std::shared_ptr<std::byte> AllocateZeros(int64_t bytes) {
  void* memory = std::calloc(std::max<int64_t>(bytes, 1), 1);
  if (memory == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(memory), [](std::byte* data) { std::free(data); }};
}

Literal Extreme(ElementType type, double sign) {
  if (type == ElementType::kPred) return Literal::IntegerScalar(type, sign > 0 ? 1 : 0);
  if (!FormatOf(type).has_zero() && sign < 0) return Literal(Shape::Scalar(type));
  if (!FormatOf(type).has_infinity()) {
    const uint16_t nan = EncodeNarrowFloat(type, std::numeric_limits<double>::infinity());
    return Literal::Scalar(type, sign * DecodeNarrowFloat(type, nan - 1));
  }
  return Literal::Scalar(type, sign * std::numeric_limits<double>::infinity());
}

// Files may leave elements unaligned.
template <typename T>
T Load(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Store(std::byte* data, int64_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof(T));
}

}  // namespace

Literal::Literal(Shape shape) : shape_(std::move(shape)), data_(AllocateZeros(byte_size())) {}

Literal::Literal(Shape shape, std::shared_ptr<std::byte> data)
    : shape_(std::move(shape)), data_(std::move(data)) {}

Literal Literal::Scalar(ElementType type, double value) {
  if (IsComplex(type)) return ToComplex(Scalar(PartType(type), value));
  Literal scalar(Shape::Scalar(type));
  scalar.SetDouble(0, value);
  return scalar;
}

Literal Literal::IntegerScalar(ElementType type, int64_t value) {
  if (IsComplex(type)) return ToComplex(Scalar(PartType(type), value));
  Literal scalar(Shape::Scalar(type));
  scalar.SetInteger(0, value);
  return scalar;
}

Literal Literal::Lowest(ElementType type) { return Extreme(type, -1); }
Literal Literal::Highest(ElementType type) { return Extreme(type, 1); }

double Literal::GetDouble(int64_t index) const {
  const Word word = WordFromBits(shape_.type(), GetBits(index));
  return AsDouble(ConvertWord(shape_.type(), ElementType::kF64, word));
}

int64_t Literal::GetInteger(int64_t index) const {
  const Word word = WordFromBits(shape_.type(), GetBits(index));
  return ConvertWord(shape_.type(), ElementType::kS64, word);
}

void Literal::SetDouble(int64_t index, double value) {
  const ElementType type = shape_.type();
  const Word word =
      IsFloat(type) ? AsWord(value) : ConvertWord(ElementType::kF64, type, AsWord(value));
  SetBits(index, BitsFromWord(type, word));
}

void Literal::SetInteger(int64_t index, int64_t value) {
  const ElementType type = shape_.type();
  SetBits(index, BitsFromWord(type, ConvertWord(ElementType::kS64, type, value)));
}

uint64_t Literal::GetBits(int64_t index) const {
  switch (BitWidth(shape_.type())) {
    case 4:
      return LoadNibble(data(), index);
    case 8:
      return Load<uint8_t>(data(), index);
    case 16:
      return Load<uint16_t>(data(), index);
    case 32:
      return Load<uint32_t>(data(), index);
    default:
      return Load<uint64_t>(data(), index);
  }
}

void Literal::SetBits(int64_t index, uint64_t bits) {
  switch (BitWidth(shape_.type())) {
    case 4:
      return StoreNibble(mutable_data(), index, bits);
    case 8:
      return Store<uint8_t>(mutable_data(), index, bits);
    case 16:
      return Store<uint16_t>(mutable_data(), index, bits);
    case 32:
      return Store<uint32_t>(mutable_data(), index, bits);
    default:
      return Store<uint64_t>(mutable_data(), index, bits);
  }
}

bool Literal::operator==(const Literal& other) const {
  if (shape_ != other.shape_) return false;
  if (data_ == other.data_ || byte_size() == 0) return true;
  const int64_t count = shape_.element_count();
  const int64_t full_bytes = count * BitWidth(shape_.type()) / 8;
  return std::memcmp(data(), other.data(), full_bytes) == 0 &&
         (full_bytes == byte_size() || GetBits(count - 1) == other.GetBits(count - 1));
}

}  // namespace meshloom
