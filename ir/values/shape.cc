#include "ir/values/shape.h"

#include <utility>

#include <absl/strings/str_cat.h>

namespace meshloom {
namespace {

void AppendLeaves(const Shape& shape, std::vector<Shape>& leaves) {
  if (!shape.is_tuple()) leaves.push_back(shape);
  for (const Shape& element : shape.elements()) AppendLeaves(element, leaves);
}

void AppendText(const Shape& shape, std::string& out) {
  const char* separator = "";
  if (shape.is_tuple()) {
    out += '(';
    for (const Shape& element : shape.elements()) {
      out += std::exchange(separator, ", ");
      AppendText(element, out);
    }
    out += ')';
    return;
  }
  absl::StrAppend(&out, Name(shape.type()), "[");
  for (int64_t size : shape.dims()) absl::StrAppend(&out, std::exchange(separator, ","), size);
  out += ']';
}

}  // namespace

Shape Shape::Tuple(std::vector<Shape> elements) {
  Shape tuple;
  tuple.elements_ = std::make_shared<const std::vector<Shape>>(std::move(elements));
  return tuple;
}

int64_t Shape::byte_size() const {
  int64_t bytes = ByteCount(type_, element_count());
  for (const Shape& element : elements()) bytes += element.byte_size();
  return bytes;
}

Shape Shape::WithDim(int64_t i, int64_t size) const {
  Shape result = *this;
  result.dims_[i] = size;
  return result;
}

absl::Span<const Shape> Shape::elements() const {
  if (elements_ == nullptr) return {};
  return *elements_;
}

std::vector<Shape> Shape::Leaves() const {
  std::vector<Shape> leaves;
  AppendLeaves(*this, leaves);
  return leaves;
}

std::vector<Shape> Shape::Arrays() const {
  std::vector<Shape> arrays = Leaves();
  std::erase_if(arrays, [](const Shape& leaf) { return leaf.is_token(); });
  return arrays;
}

int64_t Shape::leaf_count() const {
  int64_t count = is_tuple() ? 0 : 1;
  for (const Shape& element : elements()) count += element.leaf_count();
  return count;
}

std::string Shape::ToString() const {
  std::string text;
  AppendText(*this, text);
  return text;
}

bool Shape::operator==(const Shape& other) const {
  return type_ == other.type_ && dims_ == other.dims_ &&
         (elements_ == other.elements_ || elements() == other.elements());
}

Shape MapArrays(const Shape& shape, absl::FunctionRef<Shape(const Shape&)> map) {
  if (!shape.is_tuple()) return shape.is_array() ? map(shape) : shape;
  std::vector<Shape> elements;
  for (const Shape& element : shape.elements()) elements.push_back(MapArrays(element, map));
  return Shape::Tuple(std::move(elements));
}

}  // namespace meshloom
