#include "frontend/text/operations.h"

#include <algorithm>
#include <utility>

#include <absl/container/inlined_vector.h>
#include <absl/strings/match.h>

#include "frontend/text/text.h"
#include "ir/limits.h"

namespace meshloom::mlir {

void OperationReader::Define(absl::string_view name, size_t offset, ValueId first, int32_t count) {
  if (visible_.try_emplace(name, Range{first, count}).second) return defined_.push_back(name);
  in.Fail(offset, BadInput("%", name, " is already defined"));
}

void OperationReader::ReadOperand(Operation& op) {
  const size_t start = in.offset();
  const absl::string_view name = SuffixName('%');
  const int64_t index = in.Try("#") ? in.Integer() : 0;
  const auto found = visible_.find(name);
  if (found == visible_.end())
    return in.Fail(start, BadInput("%", name, " is not defined before this point"));
  if (index < 0 || index >= found->second.count)
    return in.Fail(start, BadInput("%", name, " has no result ", index));
  op.operands.push_back(found->second.first + index);
}

void OperationReader::ReadOperands(Operation& op) {
  in.List("()", [&] { ReadOperand(op); });
}

void OperationReader::CheckOperandTypes(const Operation& op, size_t offset,
                                        absl::Span<const Type* const> types) {
  if (types.size() != op.operands.size()) {
    return in.Fail(offset, BadInput("there are ", types.size(), " types for ", op.operands.size(),
                                    " operands"));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const Type& actual = *program.values[op.operands[i]].type;
    if (&actual == types[i] || actual.shape == types[i]->shape || !actual.refusal.ok()) continue;
    in.Fail(offset, types[i]->refusal);
    in.Fail(offset, BadInput("operand ", i, " is ", actual.shape.ToString(), ", not ",
                             types[i]->shape.ToString()));
  }
}

void OperationReader::ReadFunctionType(const Operation& op, Types& results) {
  const size_t start = in.offset();
  operand_types_.clear();
  ReadTypes(operand_types_);
  CheckOperandTypes(op, start, operand_types_);
  in.Expect("->");
  ReadTypes(results);
}

// %x: tensor<f32> {attributes} loc(...)
Value OperationReader::ReadArgument(Fields* attributes) {
  Value argument = {.name = SuffixName('%')};
  in.Expect(":");
  argument.type = ReadType();
  if (attributes != nullptr && in.Peek() == '{') ReadFields("{}", *attributes);
  argument.location = TryLocation();
  return argument;
}

std::vector<Value> OperationReader::ReadArguments() {
  std::vector<Value> arguments;
  in.List("()", [&] { arguments.push_back(ReadArgument()); });
  return arguments;
}

void OperationReader::ReadRegion(Operation& op, std::vector<Value> arguments) {
  Region& region = op.regions.emplace_back();
  const size_t start = in.offset(), outside = defined_.size();
  in.Expect("{");
  if (in.Peek() == '^' && arguments.empty()) {
    SuffixName('^');
    if (in.Peek() == '(') arguments = ReadArguments();
    in.Expect(":");
  }
  for (const Value& argument : arguments) {
    region.arguments.push_back(program.values.size());
    Define(argument.name, start, region.arguments.back(), 1);
    program.values.push_back(argument);
  }
  Nested([&] {
    while (in.ok() && !in.Try("}")) {
      if (in.Peek() == '^') in.Fail(in.offset(), NotSupported("a region can have only one block"));
      ReadOperation(region);
    }
  });
  for (; defined_.size() > outside; defined_.pop_back()) visible_.erase(defined_.back());
}

// "name"(operands) <{properties}> ({region}, ...) {attributes} : (types) -> types
void OperationReader::ReadGeneric(Operation& op, Types& results) {
  op.name = String();
  ReadOperands(op);
  if (in.Try("<")) {
    ReadFields("{}", op.attributes);
    in.Expect(">");
  }
  if (in.Peek() == '(') in.List("()", [&] { ReadRegion(op); });
  if (in.Peek() == '{') ReadFields("{}", op.attributes);
  in.Expect(":");
  ReadFunctionType(op, results);
}

void OperationReader::ReadOperation(Region& region) {
  const size_t start = in.offset();
  if (++operation_count_ > kMaxInstructions) in.Fail(start, TooManyOps());
  const Origin place = in.OriginAt(start);
  Operation& op =
      region.operations.emplace_back(Operation{.line = place.line, .column = place.column});
  absl::InlinedVector<std::pair<absl::string_view, int64_t>, 2> names;
  int64_t count = 0;
  if (in.Peek() == '%') {
    do {
      const absl::string_view name = SuffixName('%');
      names.emplace_back(name,
                         in.Try(":") ? std::clamp<int64_t>(in.Integer(), 1, kMaxTupleElements) : 1);
      count = std::min(count + names.back().second, kMaxTupleElements + 1);
    } while (in.Try(","));
    in.Expect("=");
  }
  op.result_count = count;
  Types results;
  in.Peek() == '"' ? ReadGeneric(op, results) : ReadPretty(op, results);
  op.location = TryLocation();
  if (!names.empty() && count != results.size()) {
    in.Fail(start, BadInput("there are ", count, " names for ", results.size(), " results"));
  }
  if (!in.ok()) return;
  op.result_count = results.size();
  ValueId next = op.first_result = program.values.size();
  for (const Type* type : results)
    program.values.push_back({type, names.empty() ? "" : names[0].first});
  for (const auto& [name, size] : names)
    Define(name, start, std::exchange(next, next + size), size);
}

bool IsText(const std::shared_ptr<const SourceText>& source) {
  text::Reader in(source);
  if (in.Peek() == '#' || in.Peek() == '!' || absl::StartsWith(in.rest(), "\"builtin.") ||
      absl::StartsWith(in.rest(), "\"func."))
    return true;
  if (in.TryWord("func.func") || in.TryWord("sdy.mesh")) return true;
  if (!in.TryWord("module") && !in.TryWord("builtin.module")) return false;
  // An HLO computation may be called `module` too. It starts by naming an instruction.
  return in.Try("{") ? in.Peek() != '%' && in.PeekName() != "ROOT" && !in.AtNameThen('=')
                     : in.Peek() != '(';
}

absl::Status ReadText(Program& program) {
  text::Reader in(program.source);
  OperationReader reader(in, program);
  while (in.remaining() > 0) {
    if (in.Peek() == '#' || in.Peek() == '!') {
      reader.ReadAlias();
    } else if (in.Peek() == '{') {
      reader.ReadResources();
    } else {
      reader.ReadOperation(program.top);
    }
  }
  return in.status();
}

absl::StatusOr<const Attribute*> ReadAttributeText(absl::string_view text, Program& program) {
  const auto source =
      std::make_shared<const SourceText>(SourceText{"an attribute", std::string(text)});
  program.excerpts.push_back(source);
  text::Reader in(source);
  const Attribute* attribute = Syntax(in, program).ReadAttribute();
  MESHLOOM_TRY(in.status());
  return attribute;
}

}  // namespace meshloom::mlir
