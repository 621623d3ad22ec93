#include "ir/text/computation_parser.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "ir/limits.h"
#include "ir/ops/op_table.h"
#include "ir/text/custom_call_text.h"
#include "ir/text/fields.h"
#include "ir/text/hints.h"
#include "ir/text/values.h"
#include "ir/text/xla_ops.h"

namespace meshloom::text {
namespace {

using Form = OpSpelling::Form;

// Hints about layout, accuracy and scheduling, none of which changes what an op computes here.
constexpr absl::string_view kIgnoredAttributes[] = {"async_execution_thread",
                                                    "backend_config",
                                                    "constrain_layout",
                                                    "conv_kind",
                                                    "convolution_kind",
                                                    "cross_program_prefetch_index",
                                                    "domain",
                                                    "inferred_dimension",
                                                    "is_composite",
                                                    "is_stable",
                                                    "mode",
                                                    "origin",
                                                    "output_to_operand_aliasing",
                                                    "parameter_replication",
                                                    "precision_config",
                                                    "result_accuracy",
                                                    "statistics"};

// What XLA's dumps say about their calls to cuDNN and the like.
constexpr absl::string_view kIgnoredOnCustomCalls[] = {
    "algorithm", "api_version",       "batch_group_count", "dim_labels", "feature_group_count",
    "literal",   "operand_precision", "padding_type",      "schedule",   "window"};

// Other names for the attributes in the op table's `called` column.
struct CalleeAlias {
  Opcode opcode;
  absl::string_view key;
  size_t position;
};
constexpr CalleeAlias kCalleeAliases[] = {{Opcode::kConditional, "true_computation", 0},
                                          {Opcode::kConditional, "false_computation", 1},
                                          {Opcode::kCustomCall, "to_apply", 0},
                                          {Opcode::kCall, "calls", 0}};

// An instruction as the text refers to it.
struct Value {
  Instruction* instruction = nullptr;  // Null after an error.
  std::vector<Dims> layouts;
};

// An instruction as it is written.
struct Statement {
  size_t offset = 0;
  std::shared_ptr<Origin> origin;  // Metadata is added as it is read.
  std::optional<WrittenShape> declared;
  absl::string_view op_name;
  OpSpelling op;
  Instructions operands;
  std::vector<Dims> operand_layouts;  // Of the last.
  Attributes attrs;
  std::vector<Computation*> called;
  std::optional<size_t> sharding_offset;
  FrontendAttributes frontend_attributes;
  Hints hints;
  MemoryContract memory_contract;  // Of a custom call.
};

// The second element of the tuple that an asynchronous start gives.
WrittenShape ResultOfStart(WrittenShape start) {
  const absl::Span<const Shape> parts = start.shape.elements();
  if (parts.size() < 2) return start;
  const auto first = start.layouts.begin() + parts[0].Arrays().size();
  return {parts[1], {first, first + parts[1].Arrays().size()}};
}

class ComputationParser {
 public:
  ComputationParser(ModuleScope& scope, Computation& computation)
      : scope_(scope), in_(scope.in), computation_(computation) {}

  void ReadBody() {
    const size_t start = in_.offset();
    in_.Expect("{");
    Instruction* last = nullptr;
    while (in_.ok() && !in_.Try("}")) last = ReadDefinition();
    if (last == nullptr) in_.Fail(start, BadInput(computation_.name, " has no instructions"));
    if (computation_.root() == nullptr) computation_.set_root(last);
    const Instructions& parameters = computation_.parameters();
    if (const auto gap = std::find(parameters.begin(), parameters.end(), nullptr);
        gap != parameters.end()) {
      in_.Fail(start, BadInput(computation_.name, " has no parameter ", gap - parameters.begin()));
    }
  }

 private:
  // `[ROOT] name = ...`
  Instruction* ReadDefinition() {
    const size_t root_offset = in_.offset();
    const bool is_root = !in_.AtNameThen('=') && in_.TryWord("ROOT");
    if (is_root && computation_.root() != nullptr) {
      in_.Fail(root_offset, BadInput(computation_.name, " already has a ROOT"));
    }
    const size_t start = in_.offset();
    const absl::string_view name = in_.Name("an instruction or '}'");
    in_.Expect("=");
    Value value =
        ReadInstruction(start, name, AtShape(in_) ? std::optional(ReadShape(in_)) : std::nullopt);
    Instruction* instruction = value.instruction;
    if (is_root) computation_.set_root(instruction);
    if (!values_.try_emplace(name, std::move(value)).second) {
      in_.Fail(start, BadInput("'", name, "' is already defined in ", computation_.name));
    }
    return instruction;
  }

  // `op(operands), attributes`. An instruction nested in another has no name and no attributes.
  Value ReadInstruction(size_t start, absl::string_view name,
                        std::optional<WrittenShape> declared) {
    if (!in_.ok()) return {};
    Statement statement = {.offset = start,
                           .origin = std::make_shared<Origin>(in_.OriginAt(start)),
                           .declared = std::move(declared)};
    statement.origin->instruction = std::string(name);
    ReadOp(statement);
    const int first_new_id = computation_.id_bound();
    Instruction* constant =
        statement.op.opcode == Opcode::kConstant ? ReadConstant(statement) : nullptr;
    if (statement.op.opcode == Opcode::kParameter) {
      ReadParameterNumber(statement);
    } else if (constant == nullptr) {
      in_.List("()", [&] { ReadOperand(statement); });
    }
    ReadAttributes(statement, /*allowed=*/!name.empty());
    if (!in_.ok()) return {};

    absl::StatusOr<Instruction*> built = constant != nullptr ? constant : Build(statement);
    in_.Fail(start, built.status());
    scope_.instruction_count += computation_.id_bound() - first_new_id;
    if (scope_.instruction_count > kMaxInstructions) {
      in_.Fail(start,
               BadInput("the module is past the limit of ", kMaxInstructions, " instructions"));
    }
    if (!in_.ok()) return {};
    Annotate(statement, **built);
    if (!statement.declared) return {*built};
    return {InDeclaredMemory(*built, *statement.declared), std::move(statement.declared->layouts)};
  }

  // Once XLA has assigned layouts, they are all that is left of a request to offload.
  Instruction* InDeclaredMemory(Instruction* value, const WrittenShape& declared) {
    if (declared.on_host.empty()) return value;
    if (value->is(Opcode::kParameter)) {
      scope_.host_parameters[value] = declared.on_host;
      return value;
    }
    return value->shape.is_array() ? Builder(*value).Unary(Opcode::kToHost, value) : value;
  }

  void ReadOp(Statement& statement) {
    const size_t start = in_.offset();
    statement.op_name = in_.Name(statement.declared ? "an op" : "a shape or an op");
    if (in_.Peek() != '(') in_.Expect("(");
    const absl::StatusOr<OpSpelling> op = ResolveOp(statement.op_name);
    in_.Fail(start, op.status());
    if (statement.declared)
      in_.Fail(statement.declared->refusal_offset, statement.declared->refusal);
    if (!in_.ok()) return;
    statement.op = *op;
    const bool is_rewritten = op->form != Form::kPlain && op->form != Form::kStart;
    const Attrs* default_attrs = Info(op->opcode).default_attrs;
    if (default_attrs != nullptr && !is_rewritten) statement.attrs = default_attrs->variant();
    const bool needs_shape =
        op->form == Form::kStart || op->form == Form::kBitcast || op->opcode == Opcode::kConstant;
    if (needs_shape && !statement.declared) {
      in_.Fail(start, BadInput(statement.op_name, ": the result shape must be given"));
    }
  }

  void ReadParameterNumber(Statement& statement) {
    in_.Expect("(");
    const size_t start = in_.offset();
    const int64_t number = in_.Integer();
    in_.Expect(")");
    const Instructions& parameters = computation_.parameters();
    if (number < 0 || number >= kMaxTupleElements) {
      in_.Fail(start,
               BadInput("a parameter's number must be below the limit of ", kMaxTupleElements));
    } else if (number < parameters.size() && parameters[number] != nullptr) {
      in_.Fail(start, BadInput(computation_.name, " already has a parameter ", number));
    }
    statement.attrs = ParameterAttrs{number};
  }

  Instruction* ReadConstant(const Statement& statement) {
    in_.Expect("(");
    if (!in_.ok()) return nullptr;
    Instruction* constant = ReadConstantValue(statement.declared->shape, statement.origin);
    in_.Expect(")");
    return constant;
  }

  // A constant tuple becomes a tuple of constants.
  Instruction* ReadConstantValue(const Shape& shape, const OriginPtr& origin) {
    const size_t start = in_.offset();
    Instruction* value = nullptr;
    if (shape.is_array()) {
      if (in_.AtNameThen('[')) ReadShape(in_);
      value =
          computation_.Add(Opcode::kConstant, shape, {}, ConstantAttrs{ReadLiteral(in_, shape)});
    } else {
      Instructions elements;
      in_.List("()", [&] {
        if (elements.size() == shape.elements().size()) return in_.Expect(")");
        elements.push_back(ReadConstantValue(shape.elements()[elements.size()], origin));
      });
      if (elements.size() != shape.elements().size() || !shape.is_tuple()) {
        in_.Fail(start, BadInput("this is not a value of shape ", shape.ToString()));
      }
      value = computation_.Add(Opcode::kTuple, shape, elements);
    }
    value->origin = origin;
    return value;
  }

  // `[shape] name`, `name#1`, or a nested instruction.
  void ReadOperand(Statement& statement) {
    const size_t start = in_.offset();
    std::optional<WrittenShape> written;
    if (AtShape(in_)) written = ReadShape(in_);
    Value value = in_.AtNameThen('(') ? ReadInstruction(start, "", written) : ReadReference();
    while (in_.Try("#")) {
      Statement element = {.origin = statement.origin,
                           .op = {Opcode::kGetTupleElement},
                           .operands = {value.instruction},
                           .attrs = TupleIndexAttrs{in_.Integer()}};
      if (!in_.ok()) return;
      const absl::StatusOr<Instruction*> built = AddOp(element, nullptr);
      in_.Fail(start, built.status());
      value = {built.value_or(nullptr)};
    }
    if (!in_.ok()) return;
    if (written && written->shape != value.instruction->shape) {
      in_.Fail(start, BadInput("this operand is ", value.instruction->shape.ToString(), ", not ",
                               written->shape.ToString()));
    }
    statement.operands.push_back(value.instruction);
    statement.operand_layouts = std::move(value.layouts);
  }

  Value ReadReference() {
    const size_t start = in_.offset();
    const absl::string_view name = in_.Name("an operand");
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    in_.Fail(start,
             BadInput("'", name, "' is not defined before this point in ", computation_.name));
    return {};
  }

  void ReadAttributes(Statement& statement, bool allowed) {
    std::vector<absl::string_view> keys;
    while (allowed && in_.Try(",")) {
      const size_t start = in_.offset();
      const absl::string_view key = in_.Name("an attribute");
      in_.Expect("=");
      if (std::find(keys.begin(), keys.end(), key) != keys.end()) {
        in_.Fail(start, BadInput("'", key, "' is given twice"));
      }
      if (ReadAttribute(statement, key)) {
        keys.push_back(key);
      } else if (IsIgnored(statement, key)) {
        in_.RawValue();
      } else {
        in_.Fail(start, BadInput(statement.op_name, " has no attribute '", key, "'"));
      }
    }
    if (in_.remaining() == 0) in_.Expect("}");
    if (const char* missing = MissingField(statement.attrs, keys)) {
      in_.Fail(statement.offset,
               BadInput(statement.op_name, " needs the attribute '", missing, "'"));
    }
  }

  static bool IsIgnored(const Statement& statement, absl::string_view key) {
    return statement.op.form == Form::kDone || statement.op.form == Form::kFirstOperand ||
           std::ranges::count(kIgnoredAttributes, key) > 0 ||
           (statement.op.opcode == Opcode::kCustomCall &&
            std::ranges::count(kIgnoredOnCustomCalls, key) > 0);
  }

  bool ReadAttribute(Statement& statement, absl::string_view key) {
    if (key == "metadata") {
      scope_.debug_tables.ReadMetadata(in_, *statement.origin);
    } else if (key == "sharding") {  // Read later, when the shape is known for certain.
      statement.sharding_offset = in_.offset();
      in_.RawValue();
    } else if (key == "frontend_attributes") {
      const size_t start = in_.offset();
      statement.frontend_attributes = ReadFrontendAttributes(in_);
      const absl::Status status = TakeHints(statement.frontend_attributes, statement.hints);
      if (!status.ok()) in_.Fail(start, status);
    } else if (key == "control-predecessors") {
      in_.List("{}", [&] {
        ReadReference();
        scope_.has_control_edges = true;
      });
    } else {
      return ReadField(in_, scope_.placement, key, statement.attrs) ||
             ReadCallees(statement, key) ||
             (statement.op.opcode == Opcode::kCustomCall &&
              statement.memory_contract.Read(in_, key));
    }
    return true;
  }

  bool ReadCallees(Statement& statement, absl::string_view key) {
    const OpInfo& info = Info(statement.op.opcode);
    std::optional<size_t> position;
    for (size_t i = 0; i < info.called.size(); ++i) {
      if (info.called[i] != nullptr && key == info.called[i]) position = i;
    }
    if (position && info.calls_list) {
      in_.List("{}", [&] { statement.called.push_back(ReadCallee()); });
      return true;
    }
    for (const CalleeAlias& alias : kCalleeAliases) {
      if (alias.opcode == info.opcode && alias.key == key) position = alias.position;
    }
    if (!position) return false;
    statement.called.resize(std::max(statement.called.size(), *position + 1));
    statement.called[*position] = ReadCallee();
    return true;
  }

  Computation* ReadCallee() {
    const size_t start = in_.offset();
    const absl::string_view name = in_.Name("the name of a computation");
    const auto found = scope_.computations.find(name);
    if (found != scope_.computations.end()) return found->second;
    in_.Fail(start, BadInput("computation '", name, "' is not defined before this point"));
    return nullptr;
  }

  // Adds the op of `statement` as it stands, inferring its shape if none is `declared`.
  absl::StatusOr<Instruction*> AddOp(Statement& statement, const Shape* declared) {
    const Opcode opcode = statement.op.opcode;
    if (std::count(statement.called.begin(), statement.called.end(), nullptr) > 0) {
      return BadInput(statement.op_name, " is missing one of its computations");
    }
    Attrs attrs = ToAttrs(std::move(statement.attrs));
    MESHLOOM_ASSIGN(Shape shape, declared != nullptr ? *declared
                                                     : InferShape({opcode, statement.operands,
                                                                   attrs, statement.called}));
    Instruction* added = computation_.Add(opcode, std::move(shape), statement.operands,
                                          std::move(attrs), std::move(statement.called));
    added->origin = statement.origin;
    return added;
  }

  absl::StatusOr<Instruction*> Build(Statement& statement) {
    const Shape* declared = statement.declared ? &statement.declared->shape : nullptr;
    if (auto* call = std::get_if<CustomCallAttrs>(&statement.attrs); call && declared) {
      WrittenShape result = *statement.declared;
      if (statement.op.form == Form::kStart) result = ResultOfStart(std::move(result));
      MESHLOOM_TRY(statement.memory_contract.Apply(statement.operands, result, *call));
    }
    if (statement.op.form == Form::kPlain) return AddOp(statement, declared);
    const int first_new_id = computation_.id_bound();
    Builder builder(computation_, statement.origin);
    MESHLOOM_ASSIGN(Instruction * result, Rewrite(builder, statement));
    // The statement's name and sharding need an instruction of their own.
    if (result->id() < first_new_id) result = builder.Unary(Opcode::kCopy, result);
    if (!builder.status().ok())
      return BadInput("this ", statement.op_name, " is past a limit on shapes");
    if (declared != nullptr && *declared != result->shape) {
      return BadInput(statement.op_name, " gives ", result->shape.ToString(),
                      ", but its shape is written as ", declared->ToString());
    }
    return result;
  }

  absl::StatusOr<Instruction*> Rewrite(Builder& builder, Statement& statement) {
    const auto [opcode, form] = statement.op;
    if (form == Form::kStart) {
      MESHLOOM_ASSIGN(const Shape shape, ShapeOfStarted(opcode, statement.declared->shape));
      MESHLOOM_ASSIGN(Instruction * result, AddOp(statement, &shape));
      return BuildStart(builder, result, statement.declared->shape);
    }
    const Instructions& operands = statement.operands;
    if (operands.empty() || (form == Form::kBitcast && operands.size() > 1)) {
      return BadInput(statement.op_name, " takes one operand");
    }
    if (form == Form::kFirstOperand) return operands[0];
    if (form == Form::kDone) return BuildDone(builder, opcode, operands[0]);
    return BuildBitcast(builder, operands[0], statement.operand_layouts, *statement.declared);
  }

  void Annotate(Statement& statement, Instruction& instruction) {
    instruction.name = statement.origin->instruction;
    instruction.frontend_attributes = std::move(statement.frontend_attributes);
    instruction.hints = statement.hints;
    if (!statement.sharding_offset) return;
    const size_t end = in_.offset();
    in_.Rewind(*statement.sharding_offset);
    WrittenShardings shardings = scope_.placement.ReadShardings(instruction.shape);
    in_.Rewind(end);
    instruction.shardings = std::move(shardings.leaves);
    if (shardings.group) instruction.hints.sharding_group = shardings.group;
  }

  ModuleScope& scope_;
  Reader& in_;
  Computation& computation_;
  absl::flat_hash_map<absl::string_view, Value> values_;
};

}  // namespace

void ReadComputationBody(ModuleScope& scope, Computation& computation) {
  ComputationParser(scope, computation).ReadBody();
}

}  // namespace meshloom::text
