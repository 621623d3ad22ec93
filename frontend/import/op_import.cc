#include "frontend/import/op_import.h"

#include <algorithm>
#include <utility>

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "ir/limits.h"
#include "ir/ops/op_table.h"
#include "ir/text/xla_ops.h"

namespace meshloom::mlir {
namespace {

using Kind = Attribute::Kind;

// An op that has a rule, or else one that differs from HLO's only in its name.
struct Meaning {
  std::string name;
  const OpRule* rule = nullptr;
  Opcode opcode = {};
};

const Meaning* FindMeaning(absl::string_view name) {
  static const auto* const meanings = [] {
    auto* map = new absl::flat_hash_map<std::string, Meaning>();
    for (const OpInfo& info : AllOps()) {
      if (!Has(info.opcode, kElementwise) || info.default_attrs != nullptr ||
          info.opcode == Opcode::kCopy)
        continue;
      for (const char* dialect : {"stablehlo.", "chlo."}) {
        const std::string spelling = dialect + absl::StrReplaceAll(info.name, {{"-", "_"}});
        (*map)[spelling] = {spelling, nullptr, info.opcode};
      }
    }
    for (const auto rules : {ArrayRules, CallRules, ChloRules, CollectiveRules, ContractionRules,
                             RegionRules, ShardyRules}) {
      for (const OpRule& rule : rules()) (*map)[rule.name] = {std::string(rule.name), &rule};
    }
    return map;
  }();
  const auto found = meanings->find(name);
  return found != meanings->end() ? &found->second : nullptr;
}

absl::Status RefuseOp(absl::string_view name) {
  absl::string_view base = name;
  if (absl::ConsumePrefix(&base, "stablehlo.")) {
    if (absl::StrContains(base, "dynamic"))
      return NotSupported(name, " is not supported: meshloom leaves out dynamic shapes");
    const absl::Status refusal = text::ResolveOp(absl::StrReplaceAll(base, {{"_", "-"}})).status();
    if (absl::IsUnimplemented(refusal)) return refusal;
  }
  return NotSupported("the op '", name, "' is not supported");
}

// VHLO writes every attribute, even those that the text leaves out.
bool IsNone(const Attribute& value) {
  return value.kind == Kind::kType && value.type->spelling == "none";
}

}  // namespace

Instruction* OneOrTuple(Builder& b, InstructionSpan values) {
  return values.size() == 1 ? values[0] : b.Tuple(values);
}

OpImport::OpImport(Importer& importer, const Operation& source, Builder& builder,
                   Instructions operands)
    : importer(importer), source(source), b(builder), operands(std::move(operands)) {}

absl::StatusOr<Instruction*> OpImport::Run() {
  if (FindMeaning(source.name) == nullptr) return RefuseOp(source.name);
  std::vector<Shape> shapes;
  for (const Value& result :
       absl::MakeSpan(importer.program.values).subspan(source.first_result, source.result_count)) {
    MESHLOOM_TRY(result.type->refusal);
    (source.result_count == 1 ? shape : shapes.emplace_back()) = result.type->shape;
  }
  if (!shapes.empty()) {
    shape = Shape::Tuple(std::move(shapes));
    MESHLOOM_TRY(CheckLimits(shape));
  }
  const int first_new_id = b.computation().id_bound();
  Instruction* value = *RunAs(source.name, source.attributes);
  MESHLOOM_TRY(status_);
  if (!b.status().ok() || value == nullptr)
    return BadInput("the operands, attributes and results of ", name, " do not fit together");
  if (value->shape != shape)
    return BadInput(name, " gives ", value->shape.ToString(), ", but its type is written as ",
                    shape.ToString());
  MESHLOOM_TRY(CheckAllRead());
  const auto is_annotation = [](const Field& field) {
    return absl::StartsWith(field.name, "mhlo.") || absl::StartsWith(field.name, "sdy.");
  };
  if (std::ranges::none_of(source.attributes, is_annotation)) return value;
  if (value->id() < first_new_id) value = AddConstraint(b, value);
  MESHLOOM_TRY(Annotate(source.attributes, *value));
  return value;
}

std::optional<Instruction*> OpImport::RunAs(absl::string_view op_name, const Fields& attributes) {
  const Meaning* meaning = FindMeaning(op_name);
  if (meaning == nullptr) return std::nullopt;
  name = meaning->name;
  SetAttributes(attributes);
  if (meaning->rule == nullptr) return Emit(meaning->opcode);
  if (operands.size() < meaning->rule->least_operands)
    return Fail(BadInput(name, " has too few operands"));
  return meaning->rule->rule(*this);
}

void OpImport::SetAttributes(const Fields& attributes) {
  unread_.clear();
  for (const Field& field : attributes) {
    if (field.name == "result_accuracy" || IsNone(*field.value)) continue;
    if (field.value->kind != Kind::kRecord || field.name == "replica_groups" ||
        absl::StrContains(field.name, '.')) {
      unread_.push_back(field);
    } else {
      unread_.insert(unread_.end(), field.value->fields.begin(), field.value->fields.end());
    }
  }
}

absl::Status OpImport::CheckAllRead() const {
  for (const Field& field : unread_) {
    if (absl::StrContains(field.name, '.') || absl::StartsWith(field.name, "_")) continue;
    if (field.value->kind == Kind::kBool && field.value->integer == 0)
      continue;  // A feature that is off.
    return NotSupported(name, " has the attribute '", field.name,
                        "', which this meshloom does not know");
  }
  return absl::OkStatus();
}

Instruction* OpImport::Fail(const absl::Status& status) {
  status_.Update(status);
  return nullptr;
}

const Attribute* OpImport::Optional(absl::string_view key) {
  const auto found = std::ranges::find(unread_, key, &Field::name);
  if (found == unread_.end()) return nullptr;
  const Attribute* value = found->value;
  unread_.erase(found);
  return value;
}

int64_t OpImport::Integer(absl::string_view key, std::optional<int64_t> otherwise) {
  const Attribute* value = Optional(key);
  if (value == nullptr && otherwise) return *otherwise;
  if (value != nullptr && value->kind == Kind::kUnit) return 1;
  const bool is_integer =
      value != nullptr && (value->kind == Kind::kInteger || value->kind == Kind::kBool);
  if (is_integer && value->integer >= -kMaxElements && value->integer <= kMaxElements)
    return value->integer;
  Fail(BadInput(name, " needs the attribute '", key, "', an integer of at most ", kMaxElements));
  return 0;
}

Dims OpImport::ListOf(const Attribute* attribute) {
  constexpr int64_t kLongest = 2 * kMaxDevices;
  if (attribute == nullptr) return {};
  Dims values = attribute->integers;
  bool is_good = attribute->kind == Kind::kIntegers || attribute->kind == Kind::kArray;
  if (const Literal* elements = attribute->elements) {
    const int64_t count = attribute->type->shape.element_count(),
                  step = elements->shape().rank() > 0 ? 1 : 0;
    is_good = count <= kLongest && !IsInexact(elements->shape().type());
    for (int64_t i = 0; is_good && i < count; ++i) values.push_back(elements->GetInteger(i * step));
  }
  for (const Field& item : attribute->fields) {
    is_good &= attribute->depth <= 2 && values.size() <= kLongest;
    if (!is_good) break;
    const bool is_one = item.value->kind == Kind::kInteger || item.value->kind == Kind::kBool;
    for (const int64_t value : is_one ? Dims{item.value->integer} : ListOf(item.value))
      values.push_back(value);
  }
  if (is_good && std::ranges::all_of(
                     values, [](int64_t x) { return x >= -kMaxElements && x <= kMaxElements; }))
    return values;
  Fail(BadInput(name, " needs a list of integers, within the limits"));
  return {};
}

Dims OpImport::List(absl::string_view key, int64_t count, int64_t otherwise) {
  Dims values = List(key);
  if (!values.empty() && values.size() != count)
    Fail(BadInput("'", key, "' of ", name, " must have ", count, " numbers"));
  values.resize(count, otherwise);
  return values;
}

absl::string_view OpImport::Text(absl::string_view key) {
  const Attribute* value = Optional(key);
  if (value == nullptr) Fail(BadInput(name, " needs the attribute '", key, "'"));
  return value != nullptr ? value->text : "";
}

int OpImport::PositionOf(const Attribute* attribute, absl::string_view key,
                         std::initializer_list<absl::string_view> cases) {
  const auto* found = std::ranges::find(cases, attribute != nullptr ? attribute->text : "");
  if (found != cases.end()) return found - cases.begin();
  Fail(BadInput("'", key, "' of ", name, " must be one of ", absl::StrJoin(cases, " ")));
  return 0;
}

Instruction* OpImport::Emit(Opcode opcode, Attrs attrs, std::vector<Computation*> called) {
  return Emit(opcode, shape, operands, std::move(attrs), std::move(called));
}

Instruction* OpImport::Emit(Opcode opcode, const Shape& result, InstructionSpan inputs, Attrs attrs,
                            std::vector<Computation*> called) {
  Instruction* added =
      b.computation().Add(opcode, result, inputs, std::move(attrs), std::move(called));
  added->origin = b.origin();
  return added;
}

Body OpImport::ImportRegion(size_t index) {
  if (index >= source.regions.size()) Fail(BadInput(name, " lacks a region"));
  if (!ok()) return {};
  absl::StatusOr<Body> body = importer.ImportRegion(
      source, source.regions[index], absl::StrCat(b.origin()->instruction, ".region", index));
  Fail(body.status());
  return std::move(body).value_or(Body());
}

Computation* OpImport::RegionAsFunction(size_t index) {
  const Body body = ImportRegion(index);
  if (!body.captured.empty())
    Fail(NotSupported("the region of ", name, " may read only constants from outside"));
  if (!ok()) return nullptr;
  Builder inside(*body.computation, b.origin());
  body.computation->set_root(OneOrTuple(inside, body.results));
  return body.computation;
}

Computation* OpImport::Function(absl::string_view symbol, bool is_called) {
  if (!ok()) return nullptr;
  const absl::StatusOr<Computation*> function = importer.Function(
      symbol, is_called && !operands.empty() && importer.IsOurPlatform(*operands[0]));
  Fail(function.status());
  return function.value_or(nullptr);
}

}  // namespace meshloom::mlir
