#include "frontend/import/importer.h"

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>

#include "frontend/import/op_import.h"
#include "frontend/mlir/printer.h"
#include "ir/analysis/queries.h"
#include "ir/limits.h"
#include "ir/text/header.h"
#include "ir/text/hints.h"
#include "ir/text/placement.h"

namespace meshloom::mlir {
namespace {

bool IsConstant(const Instruction& value) {
  return value.is(Opcode::kConstant) ||
         (value.is(Opcode::kBroadcast) && value.operand(0)->is(Opcode::kConstant));
}

absl::Status ReadHloSharding(absl::string_view spelling, Instruction& instruction) {
  text::Reader in(
      std::make_shared<const SourceText>(SourceText{"mhlo.sharding", std::string(spelling)}));
  text::WrittenShardings written = text::PlacementReader(in).ReadShardings(instruction.shape);
  if (!in.ok()) return BadInput("in ", in.status().message());
  instruction.shardings = std::move(written.leaves);
  if (written.group) instruction.hints.sharding_group = written.group;
  return absl::OkStatus();
}

bool HasSharding(const Fields& attributes) {
  return Find(attributes, "sdy.sharding") != nullptr ||
         Find(attributes, "mhlo.sharding") != nullptr;
}

}  // namespace

absl::Status Annotate(const Fields& attributes, Instruction& instruction) {
  FrontendAttributes& frontend = instruction.frontend_attributes;
  for (const auto& [name, value] : attributes) {
    if (name == "sdy.sharding" || name == "sdy.sharding_rule") {
      frontend.emplace_back(absl::StrCat("xla.", name), value->text);
    } else if (name == "mhlo.sharding") {
      MESHLOOM_TRY(ReadHloSharding(value->text, instruction));
    } else if (name == "mhlo.frontend_attributes") {
      for (const auto& [key, entry] : value->fields) {
        const bool is_string = entry->kind == Attribute::Kind::kString;
        MESHLOOM_ASSIGN(std::string text, is_string ? std::string(entry->text) : Print(*entry));
        frontend.emplace_back(key, std::move(text));
      }
    }
  }
  return frontend.empty() ? absl::OkStatus() : text::TakeHints(frontend, instruction.hints);
}

Instruction* AddConstraint(Builder& b, Instruction* value) {
  static const auto* const attrs = new Attrs(CustomCallAttrs{.target = "Sharding"});
  Instruction* constraint = b.computation().Add(Opcode::kCustomCall, value->shape, {value}, *attrs);
  constraint->origin = b.origin();
  return constraint;
}

const Fields& AttributesAt(const Operation& function, absl::string_view list, size_t index) {
  static const auto* const none = new Fields();
  const Attribute* all = Find(function.attributes, list);
  return all != nullptr && index < all->fields.size() ? all->fields[index].value->fields : *none;
}

bool TakesPlatformIndex(const Operation& function) {
  const Attribute* role = Find(AttributesAt(function, "arg_attrs", 0), "jax.global_constant");
  return role != nullptr && role->text == "_platform_index";
}

bool Importer::IsOurPlatform(const Instruction& value) const {
  return value.shape.is_array() && IsInteger(value.type()) && IsSplatOf(value, platform_index_);
}

absl::Status Importer::ErrorAt(const Operation& op, const absl::Status& status) {
  return status.ok() ? status : Locate(origins.Of(op, op.location, NameOf(op)), status);
}

// As XLA would name it, but with the number that it has in the text.
std::string Importer::NameOf(const Operation& op) const {
  const absl::string_view base = op.name.substr(op.name.find('.') + 1);
  const absl::string_view own = op.result_count > 0 ? program.values[op.first_result].name : "";
  return own.empty() ? absl::StrCat(base, ".", op.line > 0 ? op.line : op.column)
                     : absl::StrCat(base, ".", own);
}

absl::Status Importer::Declare(const Operation& op) {
  const Attribute* name = Find(op.attributes, "sym_name");
  if (name == nullptr) return ErrorAt(op, BadInput(op.name, " cannot be outside a function"));
  if (symbols_.try_emplace(name->text, &op).second) return absl::OkStatus();
  return ErrorAt(op, BadInput("@", name->text, " is already defined"));
}

const Operation* Importer::FindSymbol(absl::string_view name, absl::string_view op_name) const {
  const auto found = symbols_.find(name);
  return found != symbols_.end() && found->second->name == op_name ? found->second : nullptr;
}

absl::StatusOr<Computation*> Importer::Function(absl::string_view name, bool gets_our_platform) {
  const Operation* function = FindSymbol(name, "func.func");
  if (function == nullptr || function->regions.size() != 1)
    return BadInput("there is no function @", name, " with a body");
  const std::pair key(name, gets_our_platform && TakesPlatformIndex(*function));
  if (const auto [known, is_new] = functions_.try_emplace(key); !is_new) {
    if (known->second == nullptr) return BadInput("@", name, " calls itself");
    return known->second;
  }
  Frame* const caller = std::exchange(frame_, nullptr);
  const absl::StatusOr<Computation*> imported = ImportFunction(*function, name, key.second);
  frame_ = caller;
  MESHLOOM_TRY(ErrorAt(*function, imported.status()));
  return functions_[key] = *imported;
}

absl::StatusOr<Computation*> Importer::ImportFunction(const Operation& function,
                                                      absl::string_view name,
                                                      bool gets_our_platform) {
  MESHLOOM_ASSIGN(Body body,
                  ImportRegion(function, function.regions[0],
                               absl::StrCat(name, ".", functions_.size()), gets_our_platform));
  const Instructions& parameters = body.computation->parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    MESHLOOM_TRY(Annotate(AttributesAt(function, "arg_attrs", i), *parameters[i]));
  }
  const Operation& last = function.regions[0].operations.back();
  Builder b(*body.computation, origins.Of(last, last.location, NameOf(last)));
  for (size_t i = 0; i < body.results.size(); ++i) {
    const Fields& attributes = AttributesAt(function, "res_attrs", i);
    if (!HasSharding(attributes)) continue;
    body.results[i] = AddConstraint(b, body.results[i]);
    MESHLOOM_TRY(Annotate(attributes, *body.results[i]));
  }
  body.computation->set_root(OneOrTuple(b, body.results));
  return body.computation;
}

// XLA's names, which files of inputs go by. There only a closed-over array is called Arg_0, so it
// needs another name if no argument has its own.
std::vector<std::string> Importer::ArgumentNames(const Operation& owner, const Region& region) {
  std::vector<std::string> names;
  absl::flat_hash_map<std::string, int> counts;
  for (const ValueId id : region.arguments) {
    const absl::string_view given = origins.NameAt(program.values[id].location);
    const bool stands_out =
        Find(AttributesAt(owner, "arg_attrs", names.size()), "jax.const") != nullptr &&
        origins.NameAt(program.values[region.arguments.back()].location).empty();
    const std::string stem = given.empty()
                                 ? absl::StrCat(stands_out ? "Const_" : "Arg_", names.size())
                                 : text::AsName(given);
    names.push_back(absl::StrCat(stem, ".", given.empty() ? 1 : ++counts[stem]));
  }
  return names;
}

absl::StatusOr<Body> Importer::ImportRegion(const Operation& owner, const Region& region,
                                            std::string name, bool gets_our_platform) {
  if (depth_ == kMaxNesting) return BadInput("computations nest past the limit of ", kMaxNesting);
  if (region.operations.empty() || !absl::EndsWith(region.operations.back().name, ".return")) {
    return BadInput("a region of ", owner.name, " does not end in a return");
  }
  if (region.arguments.size() > kMaxTupleElements)
    return BadInput("a region is past the limit of ", kMaxTupleElements, " arguments");
  Computation& computation = *module.AddComputation(std::move(name));
  Frame frame = {frame_, Builder(computation), {&computation}};
  const std::vector<std::string> names = ArgumentNames(owner, region);
  for (size_t i = 0; i < names.size(); ++i) {
    const Value& argument = program.values[region.arguments[i]];
    const Shape& shape = argument.type->shape;
    MESHLOOM_TRY(argument.type->refusal);
    frame.builder.set_origin(origins.Of(owner, argument.location, names[i]));
    Instruction* value = frame.builder.Parameter(shape, names[i]);
    if (i == 0 && gets_our_platform) {
      if (shape.rank() != 0 || !IsInteger(shape.type()))
        return BadInput("the platform's index must be an integer");
      value = frame.builder.FillInteger(shape, platform_index_);
    }
    values_[region.arguments[i]] = value;
  }
  frame_ = &frame;
  ++depth_;
  absl::Status status;
  for (size_t i = 0; i + 1 < region.operations.size() && status.ok(); ++i) {
    status = ErrorAt(region.operations[i], ImportOperation(region.operations[i]));
  }
  absl::StatusOr<Instructions> results =
      status.ok() ? OperandsOf(region.operations.back()) : status;
  --depth_;
  frame_ = frame.outer;
  MESHLOOM_TRY(ErrorAt(region.operations.back(), results.status()));
  frame.body.results = *std::move(results);
  instruction_count_ += computation.id_bound();
  return std::move(frame.body);
}

Instruction* Importer::Reach(Frame& frame, Instruction* value) {
  Computation& computation = *frame.body.computation;
  if (&value->parent() == &computation) return value;
  if (const auto known = frame.copies.find(value); known != frame.copies.end())
    return known->second;
  Instruction* copy = nullptr;
  if (IsConstant(*value)) {
    Instructions operands = value->operands();
    for (Instruction*& operand : operands) operand = Reach(frame, operand);
    copy = computation.AddClone(*value, operands);
  } else if (Instruction* outside = frame.outer != nullptr ? Reach(*frame.outer, value) : nullptr) {
    frame.body.captured.push_back(outside);
    copy = Builder(computation, value->origin).Parameter(value->shape, value->name);
  }
  return frame.copies[value] = copy;
}

absl::StatusOr<Instructions> Importer::OperandsOf(const Operation& op) {
  Instructions operands(op.operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    Instruction* value = values_[op.operands[i]];
    operands[i] = value != nullptr ? Reach(*frame_, value) : nullptr;
    if (operands[i] == nullptr) return BadInput("operand ", i, " is from outside its function");
  }
  return operands;
}

absl::Status Importer::ImportOperation(const Operation& op) {
  Builder& b = frame_->builder;
  const int first_new_id = b.computation().id_bound();
  if (instruction_count_ + first_new_id > kMaxInstructions) return TooManyOps();
  MESHLOOM_ASSIGN(Instructions operands, OperandsOf(op));
  b.set_origin(origins.Of(op, op.location, NameOf(op)));
  MESHLOOM_ASSIGN(Instruction * value, OpImport(*this, op, b, std::move(operands)).Run());
  if (value->id() >= first_new_id) value->name = b.origin()->instruction;
  for (int i = 0; i < op.result_count; ++i) {
    values_[op.first_result + i] = op.result_count == 1 ? value : b.Element(value, i);
  }
  return absl::OkStatus();
}

}  // namespace meshloom::mlir
