// The values of constants.

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "frontend/text/syntax.h"
#include "ir/text/values.h"
#include "ir/values/pairs.h"

namespace meshloom::mlir {
namespace {

std::optional<std::string> BytesOfHex(absl::string_view hex) {
  static constexpr uint8_t kNoDigit = 16;
  static constexpr auto kDigits = [] {
    std::array<uint8_t, 256> digits = {};
    digits.fill(kNoDigit);
    for (uint8_t i = 0; i < 16; ++i)
      digits["0123456789abcdef"[i]] = digits["0123456789ABCDEF"[i]] = i;
    return digits;
  }();
  std::string bytes(hex.size() / 2, '\0');
  int seen = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const int high = kDigits[static_cast<uint8_t>(hex[2 * i])],
              low = kDigits[static_cast<uint8_t>(hex[2 * i + 1])];
    seen |= high | low;
    bytes[i] = static_cast<char>(high << 4 | low);
  }
  if (seen >= kNoDigit || hex.size() % 2 != 0) return std::nullopt;
  return bytes;
}

// Hexadecimal digits are the bits themselves. So is a number that only the other signedness holds.
std::optional<uint64_t> BitsOfToken(absl::string_view token, ElementType type) {
  uint64_t bits = 0;
  if (absl::StartsWith(token, "0x")) {
    const bool fits = absl::SimpleHexAtoi(token, &bits) && bits >> (BitWidth(type) - 1) <= 1;
    return fits ? std::optional(type == ElementType::kPred ? bits & 1 : bits) : std::nullopt;
  }
  const std::optional<uint64_t> number = text::ParseNumber(token, type);
  if (number || !IsSigned(type)) return number;
  return text::ParseNumber(token,
                           IsNibble(type) ? ElementType::kU4 : UnsignedOfWidth(ByteWidth(type)));
}

class ElementReader {
 public:
  ElementReader(Syntax& syntax, const Shape& shape)
      : syntax_(syntax), in_(syntax.in), shape_(shape), parts_(PairedShape(shape)) {}

  Literal value() const { return parts_.WithShape(shape_); }

  void ReadNested(int64_t dim) {
    if (dim == shape_.rank()) return ReadOne();
    const size_t start = in_.offset();
    int64_t count = 0;
    in_.List("[]", [&] {
      if (count++ < shape_.dim(dim)) ReadNested(dim + 1);
    });
    if (count != shape_.dim(dim))
      in_.Fail(start, BadInput("this is not dimension ", dim, " of ", shape_.ToString()));
  }

  void ReadOne() {
    if (!IsComplex(shape_.type())) return ReadPart();
    in_.Expect("(");
    ReadPart();
    in_.Expect(",");
    ReadPart();
    in_.Expect(")");
  }

 private:
  void ReadPart() {
    const size_t start = in_.offset();
    const ElementType type = parts_.shape().type();
    const std::optional<uint64_t> bits = BitsOfToken(syntax_.NumberToken(), type);
    if (!bits) return in_.Fail(start, BadInput("this is not a value of type ", Name(type)));
    parts_.SetBits(next_++, *bits);
  }

  Syntax& syntax_;
  text::Reader& in_;
  const Shape shape_;
  Literal parts_;
  int64_t next_ = 0;
};

}  // namespace

const Literal* Syntax::FromHex(const Type& type, size_t offset, absl::string_view hex) {
  const std::optional<std::string> bytes = BytesOfHex(hex);
  const absl::StatusOr<const Literal*> value =
      bytes ? program.Elements(type, *bytes) : BadInput("expected hexadecimal digits");
  in.Fail(offset, value.status());
  return value.value_or(nullptr);
}

// The text has room for no more than `most`.
const Literal* Syntax::ReadElements(const Type& type, size_t most) {
  const size_t start = in.offset();
  const Shape& shape = type.shape;
  if (in.Peek() == '"') return FromHex(type, start, absl::StripPrefix(String(), "0x"));
  const bool is_splat = in.Peek() != '[' && in.Peek() != '>';
  if (!shape.is_array() || (!is_splat && shape.element_count() > most)) {
    in.Fail(start, BadInput("this is not a value of shape ", shape.ToString()));
    return nullptr;
  }
  ElementReader reader(*this, is_splat ? Shape::Scalar(shape.type()) : shape);
  if (in.Peek() != '>' || shape.element_count() > 0) reader.ReadNested(0);
  return program.Add(reader.value());
}

// dense<[1, 2]> : tensor<2xi32>
const Attribute* Syntax::ReadDense() {
  const size_t start = in.offset();
  const size_t length = Bracketed().size();
  in.Expect(":");
  Attribute dense = {.kind = Attribute::Kind::kElements, .type = ReadType()};
  if (dense.type->refusal.ok() && in.ok()) {
    const size_t end = in.offset();
    in.Rewind(start);
    in.Expect("<");
    dense.elements = ReadElements(*dense.type, length);
    in.Expect(">");
    in.Rewind(end);
  }
  return Add(std::move(dense));
}

// array<i64: 1, 2>
const Attribute* Syntax::ReadList() {
  const size_t start = in.offset();
  const absl::string_view text = Bracketed();
  in.Rewind(start);
  in.Expect("<");
  const Type* element = ReadType();
  const int64_t count = in.Try(":") ? 1 + std::ranges::count(text, ',') : 0;
  const Type* type = program.TensorType({count}, *element);
  in.Fail(start, type->refusal);
  if (!in.ok()) return Add({});
  ElementReader reader(*this, type->shape);
  for (int64_t i = 0; i < count && in.ok(); ++i) {
    if (i > 0) in.Expect(",");
    reader.ReadOne();
  }
  in.Expect(">");
  return Add(
      {.kind = Attribute::Kind::kList, .type = type, .elements = program.Add(reader.value())});
}

// dense_resource<weights> : tensor<2xi32>
const Attribute* Syntax::ReadResourceUse() {
  in.Expect("<");
  const absl::string_view name = in.Peek() == '"' ? String() : Word("the name of a resource");
  in.Expect(">");
  in.Expect(":");
  return resource_uses_[name].emplace_back(
      program.Add(Attribute{.kind = Attribute::Kind::kElements, .type = ReadType()}));
}

// {-# dialect_resources: {builtin: {weights: "0x04000000..."}} #-}
void Syntax::ReadResources() {
  constexpr size_t kAlignmentDigits = 8;
  const auto entries = [&](absl::FunctionRef<void(absl::string_view)> read_value) {
    do {
      if (in.Peek() == '}') return;
      const absl::string_view key = in.Peek() == '"' ? String() : Word("a key");
      in.Expect(":");
      read_value(key);
    } while (in.Try(","));
  };
  const auto braced = [&](absl::FunctionRef<void(absl::string_view)> read_value) {
    in.Expect("{");
    entries(read_value);
    in.Expect("}");
  };
  const auto read_resource = [&](absl::string_view name) {
    const size_t start = in.offset();
    const absl::string_view hex =
        in.Peek() == '"' ? absl::StripPrefix(String(), "0x") : Word("a value");
    const Attribute* before = nullptr;
    for (Attribute* use : std::exchange(resource_uses_[name], {})) {
      if (!use->type->refusal.ok()) continue;
      const bool repeats = before != nullptr && before->type->shape == use->type->shape;
      use->elements = repeats
                          ? before->elements
                          : FromHex(*use->type, start, absl::ClippedSubstr(hex, kAlignmentDigits));
      before = use;
    }
  };
  in.Expect("{-#");
  if (in.Peek() != '#') {
    entries([&](absl::string_view /*section*/) {
      braced([&](absl::string_view /*owner*/) { braced(read_resource); });
    });
  }
  in.Expect("#-}");
}

}  // namespace meshloom::mlir
