#pragma once

#include <cstdint>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "frontend/text/syntax.h"

namespace meshloom::mlir {

class OperationReader : public Syntax {
 public:
  using Syntax::Syntax;

  void ReadOperation(Region& region);

 private:
  using Types = std::vector<const Type*>;

  // operations.cc
  void ReadGeneric(Operation& op, Types& results);
  void ReadOperand(Operation& op);
  void ReadOperands(Operation& op);  // In parentheses.
  void ReadFunctionType(const Operation& op, Types& results);
  void CheckOperandTypes(const Operation& op, size_t offset, absl::Span<const Type* const> types);
  Value ReadArgument(Fields* attributes = nullptr);
  std::vector<Value> ReadArguments();
  // The `arguments` are those that the op's own syntax has declared.
  void ReadRegion(Operation& op, std::vector<Value> arguments = {});
  void Define(absl::string_view name, size_t offset, ValueId first, int32_t count);

  // pretty_forms.cc
  void ReadPretty(Operation& op, Types& results);
  void ReadItems(Operation& op);
  void ReadKeyword(Operation& op);
  void ReadSignature(Operation& op, Types& results);
  void ReadSliceRanges(Operation& op);
  void TryAttributes(Operation& op);  // After the word `attributes`.
  const Attribute* ReadShardy(absl::string_view before, absl::string_view after = "");
  void ReadConstant(Operation& op, Types& results);
  void ReadFunction(Operation& op, Types& results);
  void ReadMesh(Operation& op, Types& results);
  void ReadModule(Operation& op, Types& results);
  void ReadReduce(Operation& op, Types& results);
  void ReadReturn(Operation& op, Types& results);
  void ReadScan(Operation& op, Types& results);
  void ReadShardyComputation(Operation& op, Types& results);
  void ReadWhile(Operation& op, Types& results);

  struct Range {
    ValueId first;
    int32_t count;
  };
  absl::flat_hash_map<absl::string_view, Range> visible_;
  std::vector<absl::string_view> defined_;  // In order, so that a region can take its own back.
  Types operand_types_;                     // Kept, to save allocating it for each op.
  int64_t operation_count_ = 0;
};

}  // namespace meshloom::mlir
