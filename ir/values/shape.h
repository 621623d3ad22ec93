#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "ir/values/dims.h"
#include "ir/values/element_type.h"

namespace meshloom {

// The type of a value: a logical row-major array, a token, or a tuple of shapes.
class Shape {
 public:
  Shape() = default;  // The empty tuple.
  Shape(ElementType type, Dims dims) : type_(type), dims_(std::move(dims)) {}
  static Shape Scalar(ElementType type) { return {type, {}}; }
  static Shape Tuple(std::vector<Shape> elements);

  ElementType type() const { return type_; }
  bool is_tuple() const { return type_ == ElementType::kTuple; }
  bool is_token() const { return type_ == ElementType::kToken; }
  bool is_array() const { return IsArrayType(type_); }

  const Dims& dims() const { return dims_; }
  int64_t dim(int64_t i) const { return dims_[i]; }
  int64_t rank() const { return dims_.size(); }
  int64_t element_count() const { return Product(dims_); }
  int64_t byte_size() const;  // Of all leaves.

  Shape WithType(ElementType type) const { return {type, dims_}; }
  Shape WithDims(Dims dims) const { return {type_, std::move(dims)}; }
  Shape WithDim(int64_t i, int64_t size) const;

  absl::Span<const Shape> elements() const;

  // The arrays and tokens inside, depth first. An array is its own only leaf.
  std::vector<Shape> Leaves() const;
  int64_t leaf_count() const;
  std::vector<Shape> Arrays() const;  // The leaves that are not tokens.

  std::string ToString() const;  // "f32[2,3]"
  bool operator==(const Shape& other) const;

 private:
  ElementType type_ = ElementType::kTuple;
  Dims dims_;
  // Shared, because loop state with thousands of elements is copied often.
  std::shared_ptr<const std::vector<Shape>> elements_;
};

// `shape`, with `map` applied to each array inside.
Shape MapArrays(const Shape& shape, absl::FunctionRef<Shape(const Shape&)> map);

}  // namespace meshloom
