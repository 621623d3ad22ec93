#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "frontend/text/syntax.h"

namespace meshloom::mlir {

bool Syntax::AtType() const {
  absl::string_view word = PeekWord();
  constexpr absl::string_view kKeywords[] = {"tensor", "tuple", "complex",
                                             "index",  "none",  "memref"};
  if (in.Peek() == '!' || in.Peek() == '(' || std::ranges::count(kKeywords, word) > 0) return true;
  for (const absl::string_view prefix : {"i", "si", "ui", "f", "bf", "tf"}) {
    if (absl::ConsumePrefix(&word, prefix)) return !word.empty() && absl::ascii_isdigit(word[0]);
  }
  return false;
}

// A module repeats a few types thousands of times.
const Type* Syntax::ReadType() {
  constexpr size_t kLongestKey = 128;
  const absl::string_view ahead = in.rest().substr(0, kLongestKey);
  const absl::string_view key =
      absl::StartsWith(ahead, "tensor<") ? ahead.substr(0, ahead.find('>') + 1) : PeekWord();
  if (const auto known = types_.find(key); known != types_.end()) {
    in.Take(key.size());
    return known->second;
  }
  const size_t start = in.offset();
  const Type* type = nullptr;
  Nested([&] { type = ReadNewType(); });
  if (!in.ok()) return program.OtherType("");
  if (absl::StripTrailingAsciiWhitespace(in.TextFrom(start)) == key) types_[key] = type;
  return type;
}

void Syntax::ReadTypes(std::vector<const Type*>& types) {
  const auto read = [&] { types.push_back(ReadType()); };
  in.Peek() == '(' ? in.List("()", read) : read();
}

const Type* Syntax::ReadTensorType() {
  in.Expect("<");
  Dims dims;
  while (in.AtDigit() || in.Peek() == '?' || in.Peek() == '*') {
    dims.push_back(in.Try("?") || in.Try("*") ? Program::kDynamic : in.Integer());
    in.Expect("x");
  }
  const Type* element = ReadType();
  const bool is_encoded = in.Try(",") && ReadAttribute() != nullptr;
  in.Expect(">");
  if (is_encoded && !Contains(dims, Program::kDynamic))
    return program.OtherType("of a sparse tensor");
  return program.TensorType(std::move(dims), *element);
}

const Type* Syntax::ReadNewType() {
  const size_t start = in.offset();
  std::vector<const Type*> parts;
  if (in.Peek() == '(') {
    ReadTypes(parts);
    in.Expect("->");
    ReadTypes(parts);
    return program.OtherType("of a function");
  }
  if (!AtType()) in.FailExpecting("a type");
  const bool is_of_dialect = in.Try("!");
  const absl::string_view word = Word("a type");
  if (word == "tensor") return ReadTensorType();
  if (word == "tuple" || word == "complex") {
    in.List("<>", [&] { parts.push_back(ReadType()); });
    return word == "complex" && parts.size() == 1 ? program.ComplexType(*parts[0])
                                                  : program.TupleType(parts);
  }
  if (in.Peek() == '<') {
    Bracketed();
  } else if (!is_of_dialect || absl::EndsWith(word, ".token")) {
    return program.NamedType(is_of_dialect ? "token" : word);
  } else if (const auto alias = type_aliases_.find(word); alias != type_aliases_.end()) {
    return alias->second;
  }
  return program.OtherType(absl::StripTrailingAsciiWhitespace(in.TextFrom(start)));
}

}  // namespace meshloom::mlir
