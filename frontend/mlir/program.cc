#include "frontend/mlir/program.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "ir/limits.h"
#include "ir/text/values.h"

namespace meshloom::mlir {
namespace {

std::string NameInHlo(absl::string_view spelling) {
  if (spelling == "i1") return "pred";
  if (spelling == "index") return "s64";
  if (absl::ConsumePrefix(&spelling, "ui")) return absl::StrCat("u", spelling);
  if (absl::ConsumePrefix(&spelling, "i") || absl::ConsumePrefix(&spelling, "si"))
    return absl::StrCat("s", spelling);
  return absl::AsciiStrToLower(spelling);
}

}  // namespace

const Attribute* Find(const Fields& fields, absl::string_view name) {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found != fields.end() ? found->value : nullptr;
}

const Type* Program::NamedType(absl::string_view spelling) {
  const std::string name = NameInHlo(spelling);
  const std::optional<ElementType> type = ElementTypeNamed(name);
  return &types_.emplace_back(Type{type ? Shape::Scalar(*type) : Shape(), std::string(spelling),
                                   type ? absl::OkStatus() : text::RefuseType(name)});
}

const Type* Program::ComplexType(const Type& part) {
  if (part.spelling != "f32" && part.spelling != "f64")
    return OtherType(absl::StrCat("complex<", part.spelling, ">"));
  return &types_.emplace_back(Type{Shape::Scalar(ComplexOf(part.shape.type())),
                                   absl::StrCat("complex<", part.spelling, ">")});
}

const Type* Program::TensorType(Dims dims, const Type& element) {
  Type& type = types_.emplace_back(Type{.spelling = element.spelling, .refusal = element.refusal});
  if (Contains(dims, kDynamic)) {
    type.refusal.Update(NotSupported("dynamic shapes are not supported; export with fixed sizes"));
  }
  if (element.shape.rank() > 0 || !element.shape.is_array())
    type.refusal.Update(BadInput("a tensor must hold numbers"));
  const Shape shape(element.shape.type(), std::move(dims));
  if (type.refusal.ok()) type.refusal = CheckLimits(shape);
  if (type.refusal.ok()) type.shape = shape;
  return &type;
}

const Type* Program::TupleType(absl::Span<const Type* const> elements) {
  Type& type = types_.emplace_back();
  std::vector<Shape> shapes;
  for (const Type* element : elements) {
    type.refusal.Update(element->refusal);
    shapes.push_back(element->shape);
  }
  const Shape shape = Shape::Tuple(std::move(shapes));
  type.refusal.Update(CheckLimits(shape));
  if (type.refusal.ok()) type.shape = shape;
  return &type;
}

const Type* Program::OtherType(absl::string_view description) {
  constexpr size_t kLongestShown = 60;
  return &types_.emplace_back(
      Type{.refusal = NotSupported("the type ", description.substr(0, kLongestShown),
                                   " is not supported")});
}

Attribute* Program::Add(Attribute attribute) {
  for (const Field& field : attribute.fields)
    attribute.depth = std::max(attribute.depth, field.value->depth + 1);
  return attribute.depth <= kMaxNesting ? &attributes_.emplace_back(std::move(attribute)) : nullptr;
}

absl::StatusOr<const Literal*> Program::Elements(const Type& type, absl::string_view bytes) {
  MESHLOOM_TRY(type.refusal);
  if (!type.shape.is_array()) return BadInput("a constant must be a tensor");
  const ElementType element = type.shape.type();
  const int64_t count = type.shape.element_count(), width = ByteWidth(element);
  const bool is_pred = element == ElementType::kPred;
  // Truth values may be eight to a byte, and 4-bit integers never share one.
  const bool is_packed = is_pred && bytes.size() == CeilDiv(count, 8);
  const bool is_splat = !is_packed && bytes.size() == width && count > 0;
  if (!is_packed && !is_splat && count > 0 && bytes.size() != count * width) {
    return BadInput(bytes.size(), " bytes are not a value of shape ", type.shape.ToString());
  }
  Literal value(is_splat ? Shape::Scalar(element) : type.shape);
  if (is_pred || IsNibble(element)) {
    for (int64_t i = 0, n = value.shape().element_count(); i < n; ++i) {
      value.SetInteger(i, is_packed ? bytes[i / 8] >> i % 8 & 1 : bytes[i]);
    }
  } else if (count > 0) {
    std::memcpy(value.mutable_data(), bytes.data(), bytes.size());
  }
  return Add(std::move(value));
}

absl::Status TooDeep() { return BadInput("this nests past the limit of ", kMaxNesting); }

absl::Status TooManyOps() {
  return BadInput("the module is past the limit of ", kMaxInstructions, " instructions");
}

}  // namespace meshloom::mlir
