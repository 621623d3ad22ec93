#include "ir/text/reader.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>

#include "ir/limits.h"

namespace meshloom::text {
namespace {

constexpr absl::string_view kNoBreakSpace = "\xC2\xA0";  // In text pasted from a web page.
constexpr absl::string_view kTruncationCure = "; if the file is truncated, export or copy it again";

bool IsSpace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
bool IsQuote(char c) { return c == '"' || c == '\''; }
bool IsAtomCharacter(char c) { return IsNameCharacter(c) || c == '+' || c == '>'; }

size_t RunLength(absl::string_view text, bool (*belongs)(char)) {
  size_t length = 0;
  while (length < text.size() && belongs(text[length])) ++length;
  return length;
}

absl::Status TooDeep() { return BadInput("brackets nest past the limit of ", kMaxNesting); }

}  // namespace

bool IsNameStart(char c) { return absl::ascii_isalpha(c) || c == '_'; }
bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.' || c == '-'; }

std::string Quoted(absl::string_view value, char quote) {
  return quote + absl::Utf8SafeCEscape(value) + quote;
}

Reader::Reader(std::shared_ptr<const SourceText> source)
    : source_(std::move(source)), text_(source_->text) {
  Take(0);
}

void Reader::Fail(size_t offset, const absl::Status& status) {
  if (!ok() || status.ok()) return;
  // A file that was cut off can break any rule, but only on its last line.
  const absl::string_view rest = absl::StripTrailingAsciiWhitespace(text_.substr(offset));
  const bool is_cut = !absl::StrContains(rest, '\n') && !absl::EndsWith(rest, "}");
  const bool adds_cure = is_cut && !absl::EndsWith(status.message(), kTruncationCure);
  const std::string message = absl::StrCat(status.message(), adds_cure ? kTruncationCure : "");
  status_ = Locate(std::make_shared<const Origin>(OriginAt(offset)),
                   absl::Status(status.code(), message));
  offset_ = text_.size();
}

void Reader::FailExpecting(absl::string_view what) {
  if (!ok()) return;
  if (remaining() == 0) {
    return Fail(absl::StripTrailingAsciiWhitespace(text_).size(),
                BadInput("expected ", what, ", but the file ends here"));
  }
  constexpr size_t kLongestShown = 40;
  const absl::string_view ahead = text_.substr(offset_, kLongestShown);
  const size_t length = std::max<size_t>(RunLength(ahead, IsNameCharacter), 1);
  Fail(offset_, BadInput("expected ", what, ", but found '",
                         absl::CHexEscape(ahead.substr(0, length)), "'"));
}

void Reader::Rewind(size_t offset) {
  if (ok()) offset_ = offset;
}

Origin Reader::OriginAt(size_t offset) {
  if (offset < counted_) {
    counted_ = line_start_ = 0;
    line_ = 1;
  }
  const absl::string_view before = text_.substr(0, offset);
  for (size_t end = before.find('\n', counted_); end != before.npos;
       end = before.find('\n', line_start_)) {
    line_start_ = end + 1;
    ++line_;
  }
  counted_ = offset;
  return {.source = source_, .line = line_, .column = static_cast<int>(offset - line_start_ + 1)};
}

// Returns `start` if no comment begins there.
size_t Reader::CommentEnd(size_t start) {
  const absl::string_view opening = text_.substr(start, 2);
  if (opening == "//") return std::min(text_.find('\n', start), text_.size());
  if (opening != "/*") return start;
  const size_t end = text_.find("*/", start + 2);
  if (end != text_.npos) return end + 2;
  Fail(start, BadInput("this comment never ends", kTruncationCure));
  return text_.size();
}

size_t Reader::StringEnd(size_t start) {
  for (size_t end = start; end < text_.size();) {
    end = text_.find(text_[start], end + 1);
    if (end != text_.npos && (end - text_.find_last_not_of('\\', end - 1)) % 2 == 1) return end + 1;
  }
  Fail(start, BadInput("this string never ends", kTruncationCure));
  return text_.size();
}

absl::string_view Reader::Take(size_t length) {
  const absl::string_view token = text_.substr(offset_, length);
  size_t next = offset_ + token.size();
  while (next < text_.size()) {
    const char c = text_[next];
    size_t end = next;
    if (IsSpace(c)) {
      end = next + 1;
    } else if (c == '/') {
      end = CommentEnd(next);
    } else if (c == kNoBreakSpace[0] && text_.substr(next, 2) == kNoBreakSpace) {
      end = next + 2;
    }
    if (std::exchange(next, end) == end) break;
  }
  offset_ = next;
  return token;
}

absl::string_view Reader::PeekName() const {
  if (!IsNameStart(Peek())) return {};
  return text_.substr(offset_, RunLength(text_.substr(offset_), IsNameCharacter));
}

bool Reader::AtNameThen(char next) {
  const size_t start = offset_;
  const bool found = !Take(PeekName().size()).empty() && Peek() == next;
  Rewind(start);
  return found;
}

bool Reader::Try(absl::string_view punctuation) {
  if (Peek() != punctuation[0] || !absl::StartsWith(text_.substr(offset_), punctuation)) {
    return false;
  }
  Take(punctuation.size());
  return true;
}

bool Reader::TryAdjoining(char c) {
  return Peek() == c && offset_ > 0 && absl::ascii_isdigit(text_[offset_ - 1]) && !Take(1).empty();
}

bool Reader::TryWord(absl::string_view word) {
  return Peek() == word[0] && PeekName() == word && Try(word);
}

bool Reader::TryKey(absl::string_view key) {
  const size_t start = offset_;
  if (TryWord(key) && Try("=")) return true;
  Rewind(start);
  return false;
}

void Reader::Expect(absl::string_view punctuation) {
  if (!Try(punctuation)) FailExpecting(absl::StrCat("'", punctuation, "'"));
}

absl::string_view Reader::Name(absl::string_view what) {
  Try("%");
  const absl::string_view name = Take(PeekName().size());
  if (name.empty()) FailExpecting(what);
  return name;
}

int64_t Reader::Integer() {
  const char* begin = text_.data() + offset_;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(begin, begin + remaining(), value);
  if (end == begin) {
    FailExpecting("an integer");
  } else if (error != std::errc() || value > kMaxElements || value < -kMaxElements) {
    Fail(offset_, BadInput("this number is past the limit of ", kMaxElements));
  }
  if (!ok()) return 0;
  Take(end - begin);
  return value;
}

bool Reader::Bool() {
  if (TryWord("true")) return true;
  if (!TryWord("false")) FailExpecting("true or false");
  return false;
}

std::string Reader::String() {
  const size_t start = offset_;
  if (!IsQuote(Peek())) FailExpecting("a string");
  const size_t end = StringEnd(offset_);
  if (!ok()) return "";
  const absl::string_view body = Take(end - start).substr(1, end - start - 2);
  std::string value;
  // Text that is not escaped as in C, such as a Windows path typed by hand, stands as it is.
  if (!absl::StrContains(body, '\\') || !absl::CUnescape(body, &value)) value = std::string(body);
  return value;
}

absl::string_view Reader::Atom(absl::string_view what) {
  const absl::string_view atom = Take(RunLength(text_.substr(offset_), IsAtomCharacter));
  if (atom.empty()) FailExpecting(what);
  return atom;
}

absl::string_view Reader::RawValue() {
  int depth = 0;
  size_t end = offset_;
  while (end < text_.size()) {
    const char c = text_[end];
    const bool closes = c == '}' || c == ')' || c == ']';
    if (depth == 0 && (closes || c == ',' || c == '/' || IsSpace(c))) break;
    depth += (c == '{' || c == '(' || c == '[') - closes;
    if (depth > kMaxNesting) {
      Fail(end, TooDeep());
      return {};
    }
    end = IsQuote(c) ? StringEnd(end) : c == '/' ? std::max(CommentEnd(end), end + 1) : end + 1;
  }
  if (!ok()) return {};
  const absl::string_view value = Take(end - offset_);
  if (value.empty() || depth > 0) FailExpecting(depth > 0 ? "a closing bracket" : "a value");
  return value;
}

std::string Reader::StringOrRawValue() {
  return IsQuote(Peek()) ? String() : std::string(RawValue());
}

void Reader::List(absl::string_view brackets, absl::FunctionRef<void()> item) {
  const absl::string_view close = brackets.substr(1);
  if (depth_ == kMaxNesting) Fail(offset_, TooDeep());
  Expect(brackets.substr(0, 1));
  if (!ok() || Try(close)) return;
  ++depth_;
  do {
    item();
  } while (Try(","));
  --depth_;
  if (!Try(close)) FailExpecting(absl::StrCat("',' or '", close, "'"));
}

Dims Reader::Integers(absl::string_view brackets) {
  Dims values;
  List(brackets, [&] { values.push_back(Integer()); });
  return values;
}

void Reader::Record(absl::FunctionRef<void(absl::string_view key)> value) {
  Expect("{");
  while (ok() && !Try("}")) {
    const std::string key = Peek() == '"' ? String() : std::string(Name("a field name or '}'"));
    Expect("=");
    if (ok()) value(key);
    Try(",");
  }
}

}  // namespace meshloom::text
