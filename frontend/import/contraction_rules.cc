#include <algorithm>
#include <string>
#include <utility>

#include <absl/strings/match.h>

#include "frontend/import/op_import.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom::mlir {
namespace {

// By the name that HLO gives the same choices.
DotAlgorithm AlgorithmOf(OpImport& op) {
  const auto type = [&](absl::string_view key) -> std::string {
    const Attribute* value = op.Optional(key);
    if (value == nullptr || value->type == nullptr) return "";
    return absl::StartsWith(value->type->spelling, "f8") ? "any_f8" : value->type->spelling;
  };
  const std::string lhs = type("lhs_precision_type"), rhs = type("rhs_precision_type"),
                    sum = type("accumulation_type");
  const int64_t products = op.Integer("num_primitive_operations", 1);
  op.Optional("lhs_component_count");
  op.Optional("rhs_component_count");
  const bool is_fast = op.Flag("allow_imprecise_accumulation") && lhs == "any_f8";
  if (lhs.empty()) return DotAlgorithm::kUnset;
  const std::string name = lhs == "any_f8" && products > 1
                               ? absl::StrCat("dot_bf16_bf16_fp8x", products)
                               : absl::StrCat("dot_", lhs, "_", rhs, "_", sum,
                                              products > 1 ? absl::StrCat("_x", products) : "",
                                              is_fast ? "_fast_accum" : "");
  const absl::Span<const DotAlgorithmInfo> known = DotAlgorithms();
  const auto* row = std::ranges::find(known, absl::string_view(name), &DotAlgorithmInfo::name);
  if (row != known.end()) return DotAlgorithm(row - known.begin());
  op.Fail(NotSupported("the algorithm ", name, " is not supported"));
  return DotAlgorithm::kUnset;
}

DotPrecision PrecisionFrom(OpImport& op) {
  DotPrecision precision = {.algorithm = AlgorithmOf(op)};
  if (const Attribute* wishes = op.Optional("precision_config")) {
    for (const Field& wish : wishes->fields) {
      precision.operands = std::max(
          precision.operands, OperandPrecision(op.PositionOf(wish.value, "precision_config",
                                                             {"DEFAULT", "HIGH", "HIGHEST"})));
    }
  }
  return precision;
}

DotAttrs DotOf(OpImport& op) {
  return {op.List("lhs_batching_dimensions"), op.List("lhs_contracting_dimensions"),
          op.List("rhs_batching_dimensions"), op.List("rhs_contracting_dimensions"),
          PrecisionFrom(op)};
}

Instruction* PlainDot(OpImport& op) {
  return op.Emit(Opcode::kDot,
                 DotAttrs{{}, {op.operands[0]->shape.rank() - 1}, {}, {0}, PrecisionFrom(op)});
}

Instruction* RaggedDot(OpImport& op) {
  RaggedDotAttrs attrs = {DotOf(op), op.List("lhs_ragged_dimensions"),
                          op.List("rhs_group_dimensions")};
  // As a composite, it has the lists without their names.
  if (const Attribute* lists = op.Optional("ragged_dot_dimension_numbers")) {
    Dims* const order[] = {&attrs.dot.lhs_batch,       &attrs.dot.rhs_batch,
                           &attrs.dot.lhs_contracting, &attrs.dot.rhs_contracting,
                           &attrs.lhs_ragged,          &attrs.rhs_group};
    if (lists->fields.size() != std::size(order)) return nullptr;
    for (size_t i = 0; i < std::size(order); ++i) *order[i] = op.ListOf(lists->fields[i].value);
  }
  return op.Emit(Opcode::kRaggedDot, std::move(attrs));
}

Instruction* Convolution(OpImport& op) {
  const auto labels = [&](absl::string_view first, absl::string_view second,
                          absl::string_view spatial) {
    return Concat({op.Integer(first), op.Integer(second)}, op.List(spatial));
  };
  ConvolutionAttrs attrs = {
      .labels = {labels("input_batch_dimension", "input_feature_dimension",
                        "input_spatial_dimensions"),
                 labels("kernel_output_feature_dimension", "kernel_input_feature_dimension",
                        "kernel_spatial_dimensions"),
                 labels("output_batch_dimension", "output_feature_dimension",
                        "output_spatial_dimensions")},
      .feature_group_count = op.Integer("feature_group_count", 1),
      .batch_group_count = op.Integer("batch_group_count", 1),
      .precision = PrecisionFrom(op)};
  const Dims& kernel = op.operands[1]->dims();
  if (!shape_rules::CheckDims("", attrs.labels.kernel, kernel.size()).ok()) return nullptr;
  attrs.window = WindowOf(op, Pick(kernel, DimSpan(attrs.labels.kernel).subspan(2)), "lhs_dilation",
                          "rhs_dilation");
  const Dims reversed = op.List("window_reversal", attrs.window.size(), 0);
  for (size_t d = 0; d < reversed.size(); ++d) attrs.window[d].reversed = reversed[d] != 0;
  return op.Emit(Opcode::kConvolution, std::move(attrs));
}

constexpr OpRule kContractionRules[] = {
    {"chlo.ragged_dot", RaggedDot},
    {"stablehlo.convolution", Convolution, 2},
    {"stablehlo.dot", PlainDot},
    {"stablehlo.dot_general", [](OpImport& op) { return op.Emit(Opcode::kDot, DotOf(op)); }},
};

}  // namespace

absl::Span<const OpRule> ContractionRules() { return kContractionRules; }

Window WindowOf(OpImport& op, const Dims& sizes, absl::string_view base_dilation,
                absl::string_view window_dilation) {
  const int64_t rank = sizes.size();
  const Dims strides = op.List("window_strides", rank, 1),
             padding = op.List("padding", 2 * rank, 0);
  const Dims base = op.List(base_dilation, rank, 1), within = op.List(window_dilation, rank, 1);
  Window window;
  for (int64_t d = 0; d < rank; ++d)
    window.push_back(
        {sizes[d], strides[d], padding[2 * d], padding[2 * d + 1], base[d], within[d]});
  return window;
}

}  // namespace meshloom::mlir
