#include <algorithm>
#include <utility>

#include "api/dtypes.h"
#include "api/internals.h"
#include "ir/limits.h"

namespace meshloom {

namespace {

absl::StatusOr<Shape> ShapeOf(DType type, Dims dims, absl::Span<const std::byte> bytes) {
  const std::optional<ElementType> element = ElementTypeOf(type);
  if (!element || std::ranges::any_of(dims, [](int64_t size) { return size < 0; })) {
    return BadInput("an array needs a valid type, and no negative dimension");
  }
  Shape shape(*element, std::move(dims));
  MESHLOOM_TRY(CheckLimits(shape));
  if (shape.byte_size() != bytes.size()) {
    return BadInput(shape.ToString(), " takes ", shape.byte_size(), " bytes, not ", bytes.size());
  }
  const auto above_one = [](std::byte byte) { return byte > std::byte{1}; };
  if (type == DType::kBool && std::ranges::any_of(bytes, above_one)) {
    return BadInput("a bool must be 0 or 1");
  }
  return shape;
}

}  // namespace

absl::StatusOr<Array> Array::FromBytes(DType type, std::vector<int64_t> dims,
                                       absl::Span<const std::byte> bytes) {
  return Guarded([&]() -> absl::StatusOr<Array> {
    MESHLOOM_ASSIGN(Shape shape, ShapeOf(type, std::move(dims), bytes));
    Literal value(std::move(shape));
    std::ranges::copy(bytes, value.mutable_data());
    return Internals::Make<Array>(std::move(value));
  });
}

absl::StatusOr<Array> Array::Borrow(DType type, std::vector<int64_t> dims,
                                    std::shared_ptr<const void> data, size_t byte_size) {
  auto* bytes = static_cast<std::byte*>(const_cast<void*>(data.get()));
  if (bytes == nullptr && byte_size > 0) return BadInput("the array's data is null");
  MESHLOOM_ASSIGN(Shape shape, ShapeOf(type, std::move(dims), {bytes, byte_size}));
  if (reinterpret_cast<uintptr_t>(bytes) % ByteWidth(PartType(shape.type())) != 0) {
    return BadInput("the array's data is not aligned for ", Name(shape.type()));
  }
  return Internals::Make<Array>(Literal(std::move(shape), {data, bytes}));
}

DType Array::type() const { return PublicType(state_->value.shape().type()); }

const std::vector<int64_t>& Array::dims() const { return state_->value.shape().dims(); }

absl::Span<const std::byte> Array::bytes() const {
  return absl::MakeSpan(state_->value.data(), state_->value.byte_size());
}

absl::Status Array::WrongType(DType wanted) const {
  return BadInput("the array is ", state_->value.shape().ToString(), ", not ",
                  Name(*ElementTypeOf(wanted)));
}

}  // namespace meshloom
