#pragma once

// One op on its way into the graph. A rule reads its attributes through this, and the first fault
// sticks, so a rule is written as if nothing could go wrong. The verifier checks what it builds.

#include <initializer_list>
#include <optional>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "frontend/import/importer.h"

namespace meshloom::mlir {

class OpImport;

// Gives the op's result, or a tuple if it has not exactly one. It may give null after a fault.
using Rule = Instruction* (*)(OpImport & op);

struct OpRule {
  absl::string_view name;
  Rule rule;
  int least_operands = 1;
};

absl::Span<const OpRule> ArrayRules();
absl::Span<const OpRule> CallRules();
absl::Span<const OpRule> ChloRules();
absl::Span<const OpRule> CollectiveRules();
absl::Span<const OpRule> ContractionRules();
absl::Span<const OpRule> RegionRules();
absl::Span<const OpRule> ShardyRules();

class OpImport {
 public:
  OpImport(Importer& importer, const Operation& source, Builder& builder, Instructions operands);

  absl::StatusOr<Instruction*> Run();
  // Imports it as the op `name`, with these attributes in place of its own. Nothing if no op has
  // that name.
  std::optional<Instruction*> RunAs(absl::string_view name, const Fields& attributes);

  bool ok() const { return status_.ok(); }
  Instruction* Fail(const absl::Status& status);  // Does nothing if it is OK. Returns null.

  // Null if it is absent. An attribute that no rule asks for is an error, unless it has a dialect.
  const Attribute* Optional(absl::string_view name);
  void IgnoreOtherAttributes() { unread_.clear(); }
  // Without a default, it must be there.
  int64_t Integer(absl::string_view name, std::optional<int64_t> otherwise = std::nullopt);
  bool Flag(absl::string_view name) { return Integer(name, 0) != 0; }
  Dims List(absl::string_view name) { return ListOf(Optional(name)); }  // Flattened; or empty.
  Dims ListOf(const Attribute* attribute);
  Dims List(absl::string_view name, int64_t count, int64_t otherwise);  // If absent, `otherwise`.
  absl::string_view Text(absl::string_view name);
  // The position of an enum's case.
  template <typename T>
  T Choice(absl::string_view name, std::initializer_list<absl::string_view> cases) {
    return static_cast<T>(PositionOf(Optional(name), name, cases));
  }
  int PositionOf(const Attribute* attribute, absl::string_view name,
                 std::initializer_list<absl::string_view> cases);

  // Adds an op that has this one's shape, and by default its operands.
  Instruction* Emit(Opcode opcode, Attrs attrs = {}, std::vector<Computation*> called = {});
  Instruction* Emit(Opcode opcode, const Shape& result, InstructionSpan inputs, Attrs attrs = {},
                    std::vector<Computation*> called = {});

  Body ImportRegion(size_t index);
  // A region that may read only constants from outside. Both are null after a fault.
  Computation* RegionAsFunction(size_t index);
  Computation* Function(absl::string_view name, bool is_called = true);  // With these operands.

  Importer& importer;
  const Operation& source;
  absl::string_view name;
  Builder& b;
  Instructions operands;
  Shape shape;

 private:
  void SetAttributes(const Fields& attributes);
  absl::Status CheckAllRead() const;

  absl::InlinedVector<Field, 8> unread_;
  absl::Status status_;
};

// The form that several values, or none, take as one.
Instruction* OneOrTuple(Builder& b, InstructionSpan values);

// broadcast_in_dim, which may also stretch dimensions of size 1.
Instruction* Stretch(OpImport& op, Instruction* x, const Dims& sizes, const Dims& dimensions);

// Of a combiner whose type is wider than its arrays: converts `operands` from `first` on.
void Promote(OpImport& op, const Computation* combiner, size_t first, size_t count);

Window WindowOf(OpImport& op, const Dims& sizes, absl::string_view base_dilation,
                absl::string_view window_dilation);

}  // namespace meshloom::mlir
