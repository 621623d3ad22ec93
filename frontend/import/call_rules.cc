// Calls, composites and custom calls.

#include <algorithm>
#include <string>
#include <utility>

#include <absl/strings/match.h>

#include "frontend/import/op_import.h"
#include "frontend/mlir/printer.h"
#include "ir/ops/shape_rules/rules.h"
#include "ir/rewrite.h"
#include "ir/text/custom_call_text.h"

namespace meshloom::mlir {
namespace {

const Fields& FieldsOf(const Attribute* attribute) {
  static const auto* const none = new Fields();
  return attribute != nullptr ? attribute->fields : *none;
}

// Bytecode has no CHLO, so JAX wraps those ops. We have better ways than their decompositions,
// whose names tell them from a user's composite of the same name.
Instruction* Composite(OpImport& op) {
  const absl::string_view name = op.Text("name"), decomposition = op.Text("decomposition");
  const Fields& attributes = FieldsOf(op.Optional("composite_attributes"));
  op.Optional("version");
  if (absl::StartsWith(name, "chlo.") &&
      absl::StartsWith(decomposition, absl::StrCat(name, ".impl"))) {
    if (const std::optional<Instruction*> value = op.RunAs(name, attributes)) return *value;
  }
  return op.Emit(Opcode::kCall, {}, {op.Function(decomposition)});
}

// The exact answer, as XLA gives on anything but a TPU.
Instruction* ApproximateTopK(OpImport& op, const Fields& config,
                             const std::vector<Computation*>& comparator) {
  const Attribute* dim = Find(config, "reduction_dim");
  const InstructionSpan arrays = InstructionSpan(op.operands).first(op.operands.size() / 2);
  const std::vector<Shape> results = op.shape.Arrays();
  if (dim == nullptr || results.empty() || dim->integer < 0 || dim->integer >= results[0].rank() ||
      !op.ok())
    return nullptr;
  Instructions sorted = ResultsOf(
      op.b,
      op.b.Add(Opcode::kSort, arrays, SortAttrs{{dim->integer}, /*is_stable=*/true}, comparator));
  for (Instruction*& x : sorted)
    x = op.b.SliceInDim(x, dim->integer, 0, results[0].dim(dim->integer));
  return OneOrTuple(op.b, sorted);
}

absl::Status ApplyMemoryContract(OpImport& op, CustomCallAttrs& attrs) {
  const auto layouts = [&](absl::string_view key) {
    std::vector<Dims> all;
    for (const Field& field : FieldsOf(op.Optional(key))) {
      Dims& layout = all.emplace_back(op.ListOf(field.value));
      if (std::ranges::is_sorted(layout, std::greater())) layout.clear();
    }
    return all;
  };
  // A token has an entry too.
  const auto of_arrays = [](std::vector<Dims> all, const std::vector<Shape>& leaves) {
    for (size_t i = all.size() == leaves.size() ? all.size() : 0; i-- > 0;) {
      if (leaves[i].is_token()) all.erase(all.begin() + i);
    }
    return all;
  };
  text::MemoryContract contract;
  contract.operand_layouts = of_arrays(layouts("operand_layouts"),
                                       Shape::Tuple(shape_rules::ShapesOf(op.operands)).Leaves());
  text::WrittenShape result = {op.shape, of_arrays(layouts("result_layouts"), op.shape.Leaves())};
  if (result.layouts.empty()) result.layouts.resize(op.shape.Arrays().size());
  MESHLOOM_TRY(
      shape_rules::ExpectCount("result layouts", result.layouts.size(), op.shape.Arrays().size()));
  for (const Field& alias : FieldsOf(op.Optional("output_operand_aliases"))) {
    const Fields& fields = alias.value->fields;
    const Attribute* operand = Find(fields, "operand_index");
    contract.aliases.push_back({op.ListOf(Find(fields, "output_tuple_indices")),
                                Concat({operand != nullptr ? operand->integer : 0},
                                       op.ListOf(Find(fields, "operand_tuple_indices")))});
  }
  return contract.Apply(op.operands, result, attrs);
}

Instruction* CustomCall(OpImport& op) {
  CustomCallAttrs attrs = {.target = std::string(op.Text("call_target_name")),
                           .has_side_effect = op.Flag("has_side_effect")};
  const Attribute* config = op.Optional("mhlo.backend_config");
  if (config == nullptr) config = op.Optional("backend_config");
  std::vector<Computation*> called;
  for (const Field& callee : FieldsOf(op.Optional("called_computations")))
    called.push_back(op.Function(callee.value->text, /*is_called=*/false));

  // Ops that StableHLO lacks.
  if (attrs.target == "mhlo.topk" || attrs.target == "mhlo.erf" || attrs.target == "mhlo.tan") {
    const char* name = attrs.target == "mhlo.topk"  ? "chlo.top_k"
                       : attrs.target == "mhlo.erf" ? "chlo.erf"
                                                    : "chlo.tan";
    return *op.RunAs(name, FieldsOf(op.Optional("mhlo.attributes")));
  }
  if (attrs.target == "ragged_all_to_all")
    return *op.RunAs("mhlo.ragged_all_to_all", FieldsOf(config));
  op.Fail(ApplyMemoryContract(op, attrs));
  op.IgnoreOtherAttributes();
  if (attrs.target == "ApproxTopK") return ApproximateTopK(op, FieldsOf(config), called);

  if (config != nullptr) {
    const absl::StatusOr<std::string> text =
        config->kind == Attribute::Kind::kString ? std::string(config->text) : Print(*config);
    op.Fail(text.status());
    attrs.backend_config = text.value_or("");
  }
  return op.Emit(Opcode::kCustomCall, std::move(attrs), std::move(called));
}

Instruction* Call(OpImport& op) {
  Computation* callee = op.Function(op.Text("callee"));
  op.IgnoreOtherAttributes();  // Hints about inlining.
  return op.Emit(Opcode::kCall, {}, {callee});
}

constexpr OpRule kCallRules[] = {
    {"func.call", Call, 0},
    {"stablehlo.composite", Composite, 0},
    {"stablehlo.custom_call", CustomCall, 0},
};

}  // namespace

absl::Span<const OpRule> CallRules() { return kCallRules; }

}  // namespace meshloom::mlir
