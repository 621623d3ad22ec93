#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ir/values/shape.h"

namespace meshloom {

// A dense row-major array in host memory. Copies share their bytes, so fill a literal before
// copying it.
class Literal {
 public:
  Literal() = default;
  explicit Literal(Shape shape);  // Zero-filled.
  // Uses bytes that `data` keeps alive, such as part of a mapped file.
  Literal(Shape shape, std::shared_ptr<std::byte> data);

  static Literal Scalar(ElementType type, double value);
  static Literal IntegerScalar(ElementType type, int64_t value);
  static Literal Lowest(ElementType type);   // Minus infinity, where the type has it.
  static Literal Highest(ElementType type);  // Infinity, where the type has it.

  const Shape& shape() const { return shape_; }
  const std::byte* data() const { return data_.get(); }
  std::byte* mutable_data() { return data_.get(); }
  int64_t byte_size() const { return shape_.byte_size(); }

  // Elements by flat index. These convert as the `convert` op does. Complex arrays are read and
  // written through pairs.h.
  double GetDouble(int64_t index) const;
  int64_t GetInteger(int64_t index) const;
  void SetDouble(int64_t index, double value);
  void SetInteger(int64_t index, int64_t value);

  // The stored bits of an element, zero-extended.
  uint64_t GetBits(int64_t index) const;
  void SetBits(int64_t index, uint64_t bits);

  bool shares_bytes() const { return data_.use_count() > 1; }

  // The same bytes under another shape of equal byte size.
  Literal WithShape(Shape shape) const { return {std::move(shape), data_}; }

  bool operator==(const Literal& other) const;  // Bit for bit.

 private:
  Shape shape_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace meshloom
