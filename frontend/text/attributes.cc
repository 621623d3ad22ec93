#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include "frontend/text/syntax.h"
#include "ir/values/word.h"

namespace meshloom::mlir {

using Kind = Attribute::Kind;

const Attribute* Syntax::Add(Attribute attribute) {
  if (const Attribute* added = program.Add(std::move(attribute))) return added;
  in.Fail(in.offset(), TooDeep());
  return program.Add(Attribute{});
}

const Attribute* Syntax::Integers(Dims values) {
  return Add({.kind = Kind::kIntegers, .integers = std::move(values)});
}

void Syntax::ReadFields(absl::string_view brackets, Fields& fields) {
  in.List(brackets, [&] {
    const absl::string_view name = in.Peek() == '"' ? String() : Word("the name of an attribute");
    fields.push_back({name, in.Try("=") ? ReadAttribute() : Add({})});
  });
}

const Attribute* Syntax::ReadNumber(bool has_type) {
  const size_t start = in.offset();
  const absl::string_view token = NumberToken();
  Attribute number = {.kind = Kind::kInteger,
                      .type = has_type && in.Try(":") ? ReadType() : nullptr};
  const bool is_hex = absl::StartsWith(token, "0x");
  const bool is_float = number.type != nullptr && IsFloat(number.type->shape.type());
  uint64_t bits = 0;
  if (is_hex ? absl::SimpleHexAtoi(token, &bits) : !is_float && absl::SimpleAtoi(token, &bits)) {
    number.integer = static_cast<int64_t>(bits);
    if (is_float)
      number = {.kind = Kind::kFloat,
                .number = AsDouble(WordFromBits(number.type->shape.type(), bits)),
                .type = number.type};
  } else if (is_float || !absl::SimpleAtoi(token, &number.integer)) {
    number.kind = Kind::kFloat;
    if (!absl::SimpleAtod(token, &number.number)) in.Fail(start, BadInput("this is not a number"));
  }
  return Add(std::move(number));
}

// [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]
const Attribute* Syntax::ReadConvolutionLabels() {
  struct Array {
    absl::string_view before, letters, names[3];
  };
  constexpr Array kArrays[] = {
      {"", "bf", {"input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"}},
      {"x",
       "io",
       {"kernel_input_feature_dimension", "kernel_output_feature_dimension",
        "kernel_spatial_dimensions"}},
      {"->",
       "bf",
       {"output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"}}};
  Attribute labels = {.kind = Kind::kRecord};
  for (const Array& array : kArrays) {
    if (!array.before.empty()) in.Expect(array.before);
    const size_t start = in.offset();
    Dims order;  // The two letters count as 0 and 1.
    in.List("[]", [&] {
      order.push_back(in.AtDigit() ? 2 + in.Integer()
                                   : static_cast<int64_t>(array.letters.find(Word("a label"))));
    });
    if (order.size() < 2 || !Complement(order.size(), order).empty()) {
      in.Fail(start, BadInput("this must have each of '", array.letters,
                              "' and a number for each spatial dimension"));
      break;
    }
    const Dims places = InversePermutation(order);
    for (const int i : {0, 1})
      labels.fields.push_back(
          {array.names[i], Add({.kind = Kind::kInteger, .integer = places[i]})});
    labels.fields.push_back({array.names[2], Integers({places.begin() + 2, places.end()})});
  }
  return Add(std::move(labels));
}

const Attribute* Syntax::ReadRecord() {
  Attribute record = {.kind = Kind::kRecord};
  ReadFields("<>", record.fields);
  return Add(std::move(record));
}

const Attribute* Syntax::ReadDialectAttribute() {
  const size_t start = in.offset();
  const absl::string_view name = SuffixName('#');
  if (in.Peek() != '<' || in.TextFrom(start).size() > name.size() + 1) {
    if (const auto alias = attribute_aliases_.find(name); alias != attribute_aliases_.end())
      return alias->second;
    if (!absl::StrContains(name, '.'))
      in.Fail(start, BadInput("#", name, " is not defined before this point"));
    return Add({.kind = Kind::kVerbatim, .text = name});
  }
  const absl::string_view dialect = name.substr(0, name.find('.'));
  if (dialect != "stablehlo" && dialect != "chlo") {
    const size_t length = 1 + name.size() + Bracketed().size();
    return Add({.kind = Kind::kVerbatim, .text = in.TextFrom(start).substr(0, length)});
  }
  if (name != dialect && name != "stablehlo.conv") return ReadRecord();
  in.Expect("<");
  const bool is_enum = name == dialect && !Word("the name of an enum").empty();
  const Attribute* value = is_enum ? Add({.kind = Kind::kWord, .text = Word("one of its cases")})
                                   : ReadConvolutionLabels();
  in.Expect(">");
  return value;
}

const Attribute* Syntax::ReadKeywordAttribute() {
  if (AtType()) return Add({.kind = Kind::kType, .type = ReadType()});
  const absl::string_view word = Word("an attribute");
  if (word == "true" || word == "false")
    return Add({.kind = Kind::kBool, .integer = word == "true"});
  if (word == "dense") return ReadDense();
  if (word == "dense_resource") return ReadResourceUse();
  if (word == "array") return ReadList();
  if (word == "loc" || word == "affine_map" || word == "sparse") Bracketed();
  return Add({.kind = word == "unit" ? Kind::kUnit : Kind::kWord, .text = word});
}

const Attribute* Syntax::ReadAttribute(bool numbers_have_types) {
  if (in.AtDigit() || in.Peek() == '-') return ReadNumber(numbers_have_types);
  if (in.Peek() == '"') return Add({.kind = Kind::kString, .text = String()});
  if (in.Peek() == '@') return Add({.kind = Kind::kSymbol, .text = Symbol()});
  const Attribute* attribute = nullptr;
  Nested([&] {
    Attribute list = {.kind = in.Peek() == '[' ? Kind::kArray : Kind::kDictionary};
    if (in.Peek() == '[') {
      in.List("[]", [&] { list.fields.push_back({"", ReadAttribute()}); });
    } else if (in.Peek() == '{') {
      ReadFields("{}", list.fields);
    } else if (in.Peek() == '(' && in.rest().size() > 1 && absl::ascii_isdigit(in.rest()[1])) {
      list = {.kind = Kind::kIntegers, .integers = in.Integers("()")};  // Part of an axis: (1)2.
      list.integers.push_back(in.Integer());
    } else {
      attribute = in.Peek() == '#'   ? ReadDialectAttribute()
                  : in.Peek() == '<' ? ReadRecord()
                                     : ReadKeywordAttribute();
    }
    if (attribute == nullptr) attribute = Add(std::move(list));
  });
  return attribute != nullptr ? attribute : Add({});
}

// Most are defined after the ops that use them.
Location* Syntax::LocationNamed(absl::string_view alias) {
  Location*& location = location_aliases_[alias];
  if (location == nullptr) location = program.Add(Location{});
  return location;
}

const Location* Syntax::ReadLocation() {
  if (in.Peek() == '#') return LocationNamed(SuffixName('#'));
  Location location;
  const auto read_part = [&] { Nested([&] { location.parts.push_back(ReadLocation()); }); };
  if (TryWord("callsite")) {
    location.is_call = true;
    in.Expect("(");
    read_part();
    ExpectWord("at");
    read_part();
    in.Expect(")");
  } else if (TryWord("fused")) {
    if (in.Peek() == '<') Bracketed();
    in.List("[]", read_part);
  } else if (!TryWord("unknown")) {
    location.name = String();
    if (in.Peek() == '(') in.List("()", read_part);
    if (in.Try(":")) {  // "model.py":41:8 to :20
      location = {.file = location.name, .line = static_cast<int>(in.Integer())};
      while (in.Try(":") || TryWord("to")) {
        if (in.AtDigit()) in.Integer();
      }
    }
  }
  return program.Add(std::move(location));
}

const Location* Syntax::TryLocation() {
  if (!TryWord("loc")) return nullptr;
  in.Expect("(");
  const Location* location = ReadLocation();
  in.Expect(")");
  return location;
}

void Syntax::ReadAlias() {
  const char sigil = in.Peek();
  const absl::string_view name = SuffixName(sigil);
  in.Expect("=");
  if (sigil == '!') {
    type_aliases_.insert_or_assign(name, ReadType());
  } else if (const Location* location = TryLocation()) {
    *LocationNamed(name) = {.parts = {location}};
  } else {
    attribute_aliases_.insert_or_assign(name, ReadAttribute());
  }
}

}  // namespace meshloom::mlir
