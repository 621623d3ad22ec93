#pragma once

// The tokens of HLO or MLIR text. Their many small grammars split words differently, so the parser
// asks for the kind of token it expects and there is no token stream.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/strings/string_view.h>

#include "ir/origin.h"
#include "ir/status.h"
#include "ir/values/dims.h"

namespace meshloom::text {

bool IsNameStart(char c);
bool IsNameCharacter(char c);
// `value` as a string token.
std::string Quoted(absl::string_view value, char quote = '"');

// A cursor that always rests on a token, past any spaces and comments.
//
// The first error sticks and moves the cursor to the end for good. Every loop then stops and every
// read gives a harmless value, so callers need check ok() only before they rely on what they read.
class Reader {
 public:
  explicit Reader(std::shared_ptr<const SourceText> source);

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  void Fail(size_t offset, const absl::Status& status);  // Does nothing if `status` is OK.
  void FailExpecting(absl::string_view what);

  size_t offset() const { return offset_; }
  size_t remaining() const { return text_.size() - offset_; }
  void Rewind(size_t offset);
  absl::string_view TextFrom(size_t start) const { return text_.substr(start, offset_ - start); }
  Origin OriginAt(size_t offset);  // Quick if offsets only grow.

  char Peek() const { return offset_ < text_.size() ? text_[offset_] : '\0'; }
  absl::string_view PeekName() const;  // Empty if there is none.
  bool AtNameThen(char next);
  bool AtDigit() const { return Peek() >= '0' && Peek() <= '9'; }

  // For tokens of the caller's own.
  absl::string_view rest() const { return text_.substr(offset_); }
  absl::string_view Take(size_t length);
  size_t StringEnd(size_t start);  // The offset after the quote that closes the one at `start`.

  bool Try(absl::string_view punctuation);
  bool TryAdjoining(char c);  // Only if nothing parts it from the digit before, as in `3x3`.
  bool TryWord(absl::string_view word);
  bool TryKey(absl::string_view key);  // The word and an equals sign.
  void Expect(absl::string_view punctuation);

  absl::string_view Name(absl::string_view what);  // Without the optional `%`.
  int64_t Integer();                               // At most kMaxElements either side of zero.
  bool Bool();
  std::string String();
  // A run such as `-1.5e+3` or `b01f_01io->b01f`.
  absl::string_view Atom(absl::string_view what);
  // Any attribute value, as written: text up to a space or comma outside brackets and strings.
  absl::string_view RawValue();
  std::string StringOrRawValue();

  // Reads `item`s between the two `brackets`, such as "{}", with commas between them.
  void List(absl::string_view brackets, absl::FunctionRef<void()> item);
  Dims Integers(absl::string_view brackets);
  // Reads `{key=value key=value}`; `value` is called after each equals sign. A key may be quoted.
  void Record(absl::FunctionRef<void(absl::string_view key)> value);

 private:
  size_t CommentEnd(size_t start);

  std::shared_ptr<const SourceText> source_;
  absl::string_view text_;
  size_t offset_ = 0;
  int depth_ = 0;
  absl::Status status_;
  // How far OriginAt has counted lines.
  size_t counted_ = 0;
  size_t line_start_ = 0;
  int line_ = 1;
};

}  // namespace meshloom::text
