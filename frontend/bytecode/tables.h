#pragma once

// The strings, types and attributes of a bytecode file, which its ops refer to by number. Each is
// decoded when it is first wanted. After an error, lookups give harmless values that are not null.

#include <string>
#include <vector>

#include "frontend/bytecode/cursor.h"
#include "frontend/mlir/program.h"

namespace meshloom::mlir {

class Tables {
 public:
  Tables(Program& program, absl::Status& status) : program_(program), status_(status) {}

  void ReadStrings(Cursor in);
  void ReadEntries(Cursor sizes, Cursor data, absl::Span<const absl::string_view> dialects);

  absl::string_view StringAt(uint64_t index);
  const Type* TypeAt(uint64_t index);
  const Attribute* AttributeAt(uint64_t index);
  const Location* LocationAt(uint64_t index);  // May be null.

 private:
  struct Entry {
    absl::string_view dialect;
    absl::string_view bytes;
    bool is_text = false;
    const Type* type = nullptr;
    const Attribute* attribute = nullptr;
    const Location* location = nullptr;
  };

  // Null after an error, or past the limit on nesting.
  Entry* Enter(std::vector<Entry>& entries, uint64_t index);
  const Attribute* FromText(const Entry& entry);

  // Each of these reads a reference.
  absl::string_view ReadString(Cursor& in) { return StringAt(in.Number()); }
  const Type* ReadType(Cursor& in) { return TypeAt(in.Number()); }
  const Attribute* ReadAttribute(Cursor& in) { return AttributeAt(in.Number()); }
  const Attribute* ReadOptional(Cursor& in);

  // types.cc
  const Type* DecodeBuiltinType(Cursor& in);
  const Type* DecodeVhloType(Cursor& in);
  const Type* DecodeTensor(Cursor& in);
  const Type* DecodeTuple(Cursor& in);

  // attributes.cc
  Attribute DecodeBuiltin(Cursor& in);
  Attribute DecodeVhlo(Cursor& in);
  Attribute DecodeFields(Cursor& in, Attribute::Kind kind);
  Attribute DecodeNumber(Cursor& in);
  Attribute DecodeElements(Cursor& in, Attribute::Kind kind, const Type* type);
  Location DecodeLocation(Cursor& in);

  // shardy.cc: as Shardy would print it.
  std::string DecodeShardy(Cursor& in);
  std::string DecodeSharding(Cursor& in, bool has_unreduced, bool has_reduction);
  std::string DecodeShardingRule(Cursor& in);
  std::string JoinAttributes(Cursor& in, absl::string_view prefix_to_drop = "");

  Program& program_;
  absl::Status& status_;
  std::vector<absl::string_view> strings_;
  std::vector<Entry> types_;
  std::vector<Entry> attributes_;
  int depth_ = 0;
  // Entries share their parts, so a small file could stand for a vast text.
  int64_t text_budget_ = 0;
};

Dims ReadSignedList(Cursor& in);

}  // namespace meshloom::mlir
