#include <string>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>

#include "frontend/text/syntax.h"
#include "ir/limits.h"

namespace meshloom::mlir {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '$'; }

size_t LengthWhile(absl::string_view text, size_t length, bool (*belongs)(char)) {
  while (length < text.size() && belongs(text[length])) ++length;
  return length;
}

std::string Unescaped(absl::string_view body) {
  std::string value;
  for (size_t i = 0; i < body.size(); ++i) {
    const absl::string_view escape = body[i] == '\\' ? body.substr(i + 1, 2) : "";
    if (escape.size() == 2 && absl::ascii_isxdigit(escape[0]) && absl::ascii_isxdigit(escape[1])) {
      value += absl::HexStringToBytes(escape);
      i += 2;
    } else {
      const char c = escape.empty() ? body[i] : body[++i];
      value += escape.empty() ? c : c == 'n' ? '\n' : c == 't' ? '\t' : c;
    }
  }
  return value;
}

}  // namespace

absl::string_view Syntax::PeekWord() const {
  if (!text::IsNameStart(in.Peek())) return {};
  return in.rest().substr(0, LengthWhile(in.rest(), 1, IsWordCharacter));
}

absl::string_view Syntax::Word(absl::string_view what) {
  const absl::string_view word = in.Take(PeekWord().size());
  if (word.empty()) in.FailExpecting(what);
  return word;
}

bool Syntax::TryWord(absl::string_view word) {
  return in.Peek() == word[0] && PeekWord() == word && in.Try(word);
}

void Syntax::ExpectWord(absl::string_view word) {
  if (!TryWord(word)) in.FailExpecting(absl::StrCat("'", word, "'"));
}

absl::string_view Syntax::SuffixName(char sigil) {
  const size_t length =
      LengthWhile(in.rest(), 1, [](char c) { return IsWordCharacter(c) || c == '-'; });
  if (in.Peek() == sigil && length > 1) return in.Take(length).substr(1);
  in.FailExpecting(absl::StrCat("a name that starts with ", absl::string_view(&sigil, 1)));
  return {};
}

absl::string_view Syntax::String() {
  if (in.Peek() != '"') in.FailExpecting("a string");
  const size_t length = in.StringEnd(in.offset()) - in.offset();
  if (!in.ok()) return {};
  const absl::string_view body = in.Take(length).substr(1, length - 2);
  return absl::StrContains(body, '\\') ? program.Keep(Unescaped(body)) : body;
}

absl::string_view Syntax::Symbol() {
  return absl::StartsWith(in.rest(), "@\"") && in.Try("@") ? String() : SuffixName('@');
}

absl::string_view Syntax::NumberToken() {
  const auto belongs = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '+';
  };
  const absl::string_view token = in.Take(LengthWhile(in.rest(), 0, belongs));
  if (token.empty()) in.FailExpecting("a number");
  return token;
}

absl::string_view Syntax::Bracketed() {
  const absl::string_view text = in.rest();
  const size_t start = in.offset();
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      i = in.StringEnd(start + i) - start - 1;
    } else if (c == '<' || c == '[' || c == '(' || c == '{') {
      ++depth;
    } else if (c == ']' || c == ')' || c == '}' || (c == '>' && (i == 0 || text[i - 1] != '-'))) {
      if (--depth == 0) return in.Take(i + 1);
    }
    if (depth <= 0) break;
  }
  depth > 0 ? in.Fail(start, BadInput("this bracket is never closed"))
            : in.FailExpecting("a bracket");
  return {};
}

void Syntax::Nested(absl::FunctionRef<void()> read) {
  if (depth_ == kMaxNesting) in.Fail(in.offset(), TooDeep());
  if (!in.ok()) return;
  ++depth_;
  read();
  --depth_;
}

}  // namespace meshloom::mlir
