#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <iterator>
#include <limits>

#include <absl/strings/numbers.h>

#include "ir/text/values.h"
#include "ir/values/narrow_float.h"
#include "ir/values/pairs.h"

namespace meshloom::text {
namespace {

uint64_t SignBit(ElementType type) { return uint64_t{1} << (BitWidth(type) - 1); }

uint64_t MantissaMask(ElementType type) {
  return (uint64_t{1} << FormatOf(type).mantissa_bits) - 1;
}

// The payload that plain `nan` stands for. A type without infinities has no other.
uint64_t QuietPayload(ElementType type) { return MantissaMask(type) / 2 + 1; }

std::optional<uint64_t> ReadNan(Reader& in, ElementType type, bool negative) {
  if (!FormatOf(type).has_infinity()) return EncodeNarrowFloat(type, negative ? -NAN : NAN);
  uint64_t payload = QuietPayload(type);
  if (in.Try("(")) {
    const bool valid = absl::SimpleHexAtoi(in.Atom("a payload"), &payload);
    in.Expect(")");
    if (!valid || payload == 0 || payload > MantissaMask(type)) return std::nullopt;
  }
  const uint64_t exponent = (SignBit(type) - 1) & ~MantissaMask(type);
  return (negative ? SignBit(type) : 0) | exponent | payload;
}

std::optional<uint64_t> FloatBits(absl::string_view atom, ElementType type) {
  if (type == ElementType::kF32) {  // Directly: rounding twice can miss the nearest value.
    float value = 0;
    if (!absl::SimpleAtof(atom, &value)) return std::nullopt;
    return std::bit_cast<uint32_t>(value);
  }
  double value = 0;
  if (!absl::SimpleAtod(atom, &value)) return std::nullopt;
  return type == ElementType::kF64 ? std::bit_cast<uint64_t>(value)
                                   : EncodeNarrowFloat(type, value);
}

std::optional<uint64_t> IntegerBits(absl::string_view atom, ElementType type) {
  const uint64_t half = SignBit(type);
  if (IsSigned(type)) {
    int64_t value = 0;
    const int64_t largest = half - 1;
    if (!absl::SimpleAtoi(atom, &value) || value > largest || value < -largest - 1) {
      return std::nullopt;
    }
    return value;
  }
  if (type == ElementType::kPred && (atom == "true" || atom == "false")) return atom == "true";
  uint64_t value = 0;
  const uint64_t largest = type == ElementType::kPred ? 1 : half - 1 + half;
  if (!absl::SimpleAtoi(atom, &value) || value > largest) return std::nullopt;
  return value;
}

uint64_t ReadElement(Reader& in, ElementType type) {
  const size_t start = in.offset();
  const absl::string_view atom = in.Atom("a number");
  const bool is_nan = IsFloat(type) && (atom == "nan" || atom == "-nan");
  const std::optional<uint64_t> bits =
      is_nan ? ReadNan(in, type, atom[0] == '-') : ParseNumber(atom, type);
  if (!bits) in.Fail(start, BadInput("this is not a value of type ", Name(type)));
  return bits.value_or(0);
}

// `(1, -2)`
void ReadComplex(Reader& in, Literal pairs, int64_t index) {
  for (const int part : {0, 1}) {
    in.Expect(part == 0 ? "(" : ",");
    pairs.SetBits(2 * index + part, ReadElement(in, pairs.shape().type()));
  }
  in.Expect(")");
}

void ReadElements(Reader& in, int64_t dim, Literal& value, int64_t& next) {
  const Shape& shape = value.shape();
  if (dim == shape.rank() && IsComplex(shape.type()))
    return ReadComplex(in, AsPairs(value), next++);
  if (dim == shape.rank()) return value.SetBits(next++, ReadElement(in, shape.type()));
  const size_t start = in.offset();
  int64_t count = 0;
  in.List("{}", [&] {
    if (++count <= shape.dim(dim)) return ReadElements(in, dim + 1, value, next);
    in.Fail(in.offset(), BadInput("too many values in dimension ", dim, " of ", shape.ToString()));
  });
  if (count < shape.dim(dim) && shape.element_count() > 0) {
    in.Fail(start, BadInput("too few values in dimension ", dim, " of ", shape.ToString()));
  }
}

// Appends the fewest digits that read back as the same value.
void AppendFloat(const Literal& value, int64_t index, std::string& out) {
  const ElementType type = value.shape().type();
  const uint64_t bits = value.GetBits(index);
  const double number = value.GetDouble(index);
  if (std::isnan(number)) {
    const uint64_t payload = bits & MantissaMask(type);
    out += std::signbit(number) ? "-nan" : "nan";
    if (FormatOf(type).has_infinity() && payload != QuietPayload(type))
      absl::StrAppend(&out, "(0x", absl::Hex(payload), ")");
    return;
  }
  char buffer[32];
  const auto write = [&](auto... arguments) {
    return absl::string_view(buffer,
                             std::to_chars(buffer, std::end(buffer), arguments...).ptr - buffer);
  };
  if (type == ElementType::kF64) return absl::StrAppend(&out, write(number));
  // Integers stay exact, although a narrow type would round their neighbours to them.
  if (IsNarrowFloat(type) && number != std::trunc(number)) {
    for (int digits = 1; digits < std::numeric_limits<float>::digits10; ++digits) {
      const absl::string_view text = write(number, std::chars_format::general, digits);
      if (ParseNumber(text, type) == bits) return absl::StrAppend(&out, text);
    }
  }
  absl::StrAppend(&out, write(static_cast<float>(number)));
}

void AppendElement(const Literal& value, int64_t index, std::string& out) {
  const ElementType type = value.shape().type();
  if (IsComplex(type)) {
    for (const int part : {0, 1}) {
      out += part == 0 ? "(" : ", ";
      AppendFloat(AsPairs(value), 2 * index + part, out);
    }
    return out.push_back(')');
  }
  if (IsFloat(type)) return AppendFloat(value, index, out);
  if (IsSigned(type)) return absl::StrAppend(&out, value.GetInteger(index));
  if (IsUnsigned(type)) return absl::StrAppend(&out, value.GetBits(index));
  out += value.GetBits(index) != 0 ? "true" : "false";
}

void AppendElements(const Literal& value, int64_t dim, int64_t& next, std::string& out) {
  if (dim == value.shape().rank()) return AppendElement(value, next++, out);
  out += '{';
  for (int64_t i = 0; i < value.shape().dim(dim); ++i) {
    if (i > 0) out += ", ";
    AppendElements(value, dim + 1, next, out);
  }
  out += '}';
}

bool TryElided(Reader& in) {
  const size_t start = in.offset();
  if (in.Try("{") && in.Try("...") && in.Try("}")) return true;
  in.Rewind(start);
  return false;
}

}  // namespace

std::optional<uint64_t> ParseNumber(absl::string_view text, ElementType type) {
  return IsFloat(type) ? FloatBits(text, type) : IntegerBits(text, type);
}

std::optional<Literal> ReadLiteral(Reader& in, const Shape& shape) {
  if (TryElided(in)) return std::nullopt;
  // Before allocating what the shape asks for.
  if (shape.element_count() > in.remaining()) {
    in.Fail(in.offset(),
            BadInput("the rest of the file is too short to hold the values of ", shape.ToString()));
  }
  if (!in.ok()) return std::nullopt;
  Literal value(shape);
  int64_t next = 0;
  ReadElements(in, 0, value, next);
  return value;
}

void AppendLiteral(const std::optional<Literal>& value, std::string& out) {
  if (!value || value->shape().element_count() == 0) {
    out += value ? "{}" : "{...}";
    return;
  }
  int64_t next = 0;
  AppendElements(*value, 0, next, out);
}

}  // namespace meshloom::text
