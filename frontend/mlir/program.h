#pragma once

// An MLIR module as both readers give it, and the importer takes it.
//
// Ops have their StableHLO names. Attributes have the names that they have in generic text or in
// VHLO, which differ only in that VHLO spreads a record's fields among the op's own.

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "ir/origin.h"
#include "ir/status.h"
#include "ir/values/literal.h"

namespace meshloom::mlir {

struct Type {
  Shape shape;           // An element type is a scalar.
  std::string spelling;  // Of its elements, such as "ui8", "tf32" or "none".
  absl::Status refusal;  // Why no value can have this type. It matters only if one does.
};

struct Attribute;

struct Field {
  absl::string_view name;  // Empty in an array.
  const Attribute* value;
};
using Fields = std::vector<Field>;
const Attribute* Find(const Fields& fields, absl::string_view name);

struct Attribute {
  enum class Kind : uint8_t {
    kUnit,
    kBool,
    kInteger,
    kFloat,
    kString,
    kSymbol,
    kWord,  // An enum's case.
    kType,
    kArray,
    kIntegers,  // [1, 2], in an op's own syntax.
    kList,      // array<i64: 1, 2>, whose type is that of a vector.
    kElements,  // dense<...>
    kDictionary,
    kRecord,    // #stablehlo.gather<index_vector_dim = 1>
    kVerbatim,  // The text of any other, such as Shardy's.
  };

  Kind kind = Kind::kUnit;
  int depth = 0;  // Of the attributes inside it.
  int64_t integer = 0;
  double number = 0;
  absl::string_view text;
  const Type* type = nullptr;
  Fields fields;
  Dims integers;
  // One element if all are equal. Null if the file leaves them out.
  const Literal* elements = nullptr;
};

struct Location {
  absl::string_view name;
  absl::string_view file;
  int line = 0;
  bool is_call = false;  // Then the parts are the callee and the caller.
  absl::InlinedVector<const Location*, 2> parts;
};

struct Value {
  const Type* type = nullptr;
  absl::string_view name;
  const Location* location = nullptr;  // Of a region's argument.
};
using ValueId = int32_t;
using ValueIds = absl::InlinedVector<ValueId, 4>;

struct Operation;

// Of one block.
struct Region {
  ValueIds arguments;
  std::vector<Operation> operations;
};

struct Operation {
  absl::string_view name;
  ValueIds operands;
  ValueId first_result = 0;
  int32_t result_count = 0;
  Fields attributes;
  std::vector<Region> regions;
  const Location* location = nullptr;
  int line = 0;  // As in an Origin.
  int column = 0;
};

// Owns all that the above point to.
class Program {
 public:
  static constexpr int64_t kDynamic = INT64_MIN;

  explicit Program(std::shared_ptr<const SourceText> source) : source(std::move(source)) {}

  const Type* NamedType(absl::string_view spelling);  // Such as "ui8" or "f8E5M2".
  const Type* ComplexType(const Type& part);
  const Type* TensorType(Dims dims, const Type& element);
  const Type* TupleType(absl::Span<const Type* const> elements);
  const Type* OtherType(absl::string_view description);

  // Null if it nests past the limit.
  Attribute* Add(Attribute attribute);
  Location* Add(Location location) { return &locations_.emplace_back(std::move(location)); }
  const Literal* Add(Literal value) { return &literals_.emplace_back(std::move(value)); }
  absl::string_view Keep(std::string text) { return strings_.emplace_back(std::move(text)); }

  // The value of a tensor of `type`, from its bytes as MLIR stores them.
  absl::StatusOr<const Literal*> Elements(const Type& type, absl::string_view bytes);

  const std::shared_ptr<const SourceText> source;
  std::vector<std::shared_ptr<const SourceText>> excerpts;  // The text inside bytecode.
  Region top;
  std::vector<Value> values;
  std::string newer_version;  // Says so, if the file's is.

 private:
  std::deque<Type> types_;
  std::deque<Attribute> attributes_;
  std::deque<Location> locations_;
  std::deque<Literal> literals_;
  std::deque<std::string> strings_;
};

absl::Status TooDeep();
absl::Status TooManyOps();

}  // namespace meshloom::mlir
