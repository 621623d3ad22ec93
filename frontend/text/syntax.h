#pragma once

// All of MLIR's text but its operations. Errors stick in the Reader, and then every read gives a
// harmless value that is not null.

#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "frontend/mlir/program.h"
#include "ir/text/reader.h"

namespace meshloom::mlir {

class Syntax {
 public:
  Syntax(text::Reader& in, Program& program) : in(in), program(program) {}

  // tokens.cc
  absl::string_view PeekWord() const;
  absl::string_view Word(absl::string_view what);
  bool TryWord(absl::string_view word);
  void ExpectWord(absl::string_view word);
  absl::string_view SuffixName(char sigil);  // Such as %0 or ^bb0, without the first character.
  absl::string_view String();
  absl::string_view Symbol();
  absl::string_view NumberToken();
  absl::string_view Bracketed();  // From an opening bracket to its match.
  void Nested(absl::FunctionRef<void()> read);

  // types.cc
  bool AtType() const;
  const Type* ReadType();
  void ReadTypes(std::vector<const Type*>& types);  // One, or a list in parentheses.

  // attributes.cc
  // A number in an op's own syntax has no type: the colon after it is the op's.
  const Attribute* ReadAttribute(bool numbers_have_types = true);
  void ReadFields(absl::string_view brackets, Fields& fields);
  const Attribute* ReadConvolutionLabels();
  const Attribute* Add(Attribute attribute);
  const Attribute* Integers(Dims values);
  const Location* TryLocation();
  void ReadAlias();

  // elements.cc
  void
  ReadResources();  // The section at the end of the file, from which constants get their bytes.

  text::Reader& in;
  Program& program;

 private:
  const Type* ReadNewType();
  const Type* ReadTensorType();
  const Attribute* ReadNumber(bool has_type);
  const Attribute* ReadDialectAttribute();
  const Attribute* ReadRecord();
  const Attribute* ReadKeywordAttribute();
  const Location* ReadLocation();
  Location* LocationNamed(absl::string_view alias);
  const Attribute* ReadDense();
  const Attribute* ReadList();
  const Attribute* ReadResourceUse();
  const Literal* ReadElements(const Type& type, size_t most);
  const Literal* FromHex(const Type& type, size_t offset, absl::string_view hex);

  int depth_ = 0;
  absl::flat_hash_map<absl::string_view, const Type*> types_;  // By text.
  absl::flat_hash_map<absl::string_view, const Type*> type_aliases_;
  absl::flat_hash_map<absl::string_view, const Attribute*> attribute_aliases_;
  absl::flat_hash_map<absl::string_view, Location*> location_aliases_;
  absl::flat_hash_map<absl::string_view, std::vector<Attribute*>> resource_uses_;
};

}  // namespace meshloom::mlir
