#include "frontend/mlir/printer.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "ir/text/values.h"
#include "ir/values/pairs.h"

namespace meshloom::mlir {
namespace {

using Kind = Attribute::Kind;

// Attributes share their parts, so a small file can stand for a vast text.
constexpr size_t kLongestText = size_t{1} << 26;

void AppendString(absl::string_view text, std::string& out) {
  out += '"';
  for (const char c : text) {
    if (c == '\\') {
      out += "\\\\";
    } else if (c != '"' && absl::ascii_isprint(c)) {
      out += c;
    } else {
      absl::StrAppendFormat(&out, "\\%02X", static_cast<uint8_t>(c));
    }
  }
  out += '"';
}

std::string FloatText(double number, const Type* type) {
  const bool is_known = type != nullptr && IsFloat(type->shape.type());
  const Literal value = Literal::Scalar(is_known ? type->shape.type() : ElementType::kF64, number);
  if (!std::isfinite(number)) return absl::StrFormat("0x%X", value.GetBits(0));
  std::string brief = absl::StrFormat("%.6e", number);
  if (text::ParseNumber(brief, value.shape().type()) == value.GetBits(0)) return brief;
  return absl::StrFormat("%#.*g", value.byte_size() == 8 ? 17 : 9, value.GetDouble(0));
}

std::string ElementText(const Literal& value, int64_t i, const Type& element) {
  const ElementType type = value.shape().type();
  if (IsComplex(type)) {
    const Type part = {Shape::Scalar(PartType(type))};
    return absl::StrCat("(", ElementText(AsPairs(value), 2 * i, part), ",",
                        ElementText(AsPairs(value), 2 * i + 1, part), ")");
  }
  if (type == ElementType::kPred) return value.GetInteger(i) != 0 ? "true" : "false";
  if (IsFloat(type)) return FloatText(value.GetDouble(i), &element);
  return IsSigned(type) ? absl::StrCat(value.GetInteger(i)) : absl::StrCat(value.GetBits(i));
}

void AppendNested(const Literal& value, const Type& element, int64_t dim, int64_t& next,
                  std::string& out) {
  if (dim == value.shape().rank())
    return absl::StrAppend(&out, ElementText(value, next++, element));
  out += '[';
  for (int64_t i = 0; i < value.shape().dim(dim); ++i) {
    if (i > 0) out += ", ";
    AppendNested(value, element, dim + 1, next, out);
  }
  out += ']';
}

void AppendElements(const Attribute& attribute, std::string& out) {
  const Type& type = *attribute.type;
  out += attribute.elements != nullptr ? "dense<" : "dense_resource<__elided__";
  int64_t next = 0;
  if (attribute.elements != nullptr && type.shape.element_count() > 0) {
    AppendNested(*attribute.elements, type, 0, next, out);
  }
  out += "> : tensor<";
  for (const int64_t size : type.shape.dims()) absl::StrAppend(&out, size, "x");
  absl::StrAppend(&out, type.spelling, ">");
}

void AppendList(const Attribute& attribute, std::string& out) {
  absl::StrAppend(&out, "array<", attribute.type->spelling);
  for (int64_t i = 0; i < attribute.type->shape.element_count(); ++i) {
    absl::StrAppend(
        &out, i == 0 ? ": " : ", ",
        ElementText(*attribute.elements, attribute.elements->shape().rank() * i, *attribute.type));
  }
  out += '>';
}

void Append(const Attribute& attribute, std::string& out);

void AppendFields(const Fields& fields, absl::string_view brackets, std::string& out) {
  out += brackets[0];
  for (size_t i = 0; i < fields.size() && out.size() <= kLongestText; ++i) {
    const auto& [name, value] = fields[i];
    if (i > 0) out += ", ";
    const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; };
    std::ranges::all_of(name, is_plain) ? absl::StrAppend(&out, name) : AppendString(name, out);
    if (!name.empty() && value->kind == Kind::kUnit) continue;
    if (!name.empty()) out += " = ";
    Append(*value, out);
  }
  out += brackets[1];
}

void Append(const Attribute& attribute, std::string& out) {
  const std::string suffix = attribute.type != nullptr ? " : " + attribute.type->spelling : "";
  switch (attribute.kind) {
    case Kind::kUnit:
      return absl::StrAppend(&out, "unit");
    case Kind::kBool:
      return absl::StrAppend(&out, attribute.integer != 0 ? "true" : "false");
    case Kind::kInteger:
      if (attribute.type != nullptr && IsUnsigned(attribute.type->shape.type())) {
        return absl::StrAppend(&out, static_cast<uint64_t>(attribute.integer), suffix);
      }
      return absl::StrAppend(&out, attribute.integer, suffix);
    case Kind::kFloat:
      return absl::StrAppend(&out, FloatText(attribute.number, attribute.type), suffix);
    case Kind::kSymbol:
      out += '@';
      [[fallthrough]];
    case Kind::kString:
      return AppendString(attribute.text, out);
    case Kind::kWord:
    case Kind::kVerbatim:
      return absl::StrAppend(&out, attribute.text);
    case Kind::kType:
      return absl::StrAppend(&out, attribute.type->spelling);
    case Kind::kArray:
      return AppendFields(attribute.fields, "[]", out);
    case Kind::kIntegers:
      return absl::StrAppend(&out, "[", absl::StrJoin(attribute.integers, ", "), "]");
    case Kind::kList:
      return AppendList(attribute, out);
    case Kind::kElements:
      return AppendElements(attribute, out);
    case Kind::kDictionary:
    case Kind::kRecord:
      return AppendFields(attribute.fields, "{}", out);
  }
}

}  // namespace

absl::StatusOr<std::string> Print(const Attribute& attribute) {
  std::string out;
  Append(attribute, out);
  if (out.size() > kLongestText)
    return BadInput("an attribute is past the limit of ", kLongestText, " bytes");
  return out;
}

}  // namespace meshloom::mlir
