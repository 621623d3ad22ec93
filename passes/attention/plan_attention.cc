#include "passes/attention/plan_attention.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <string>

#include <absl/strings/str_format.h>

#include "ir/rewrite.h"
#include "passes/attention/block_map.h"
#include "passes/dce.h"
#include "passes/matmul/operand_expression.h"
#include "target/attention/op_cost.h"

namespace meshloom {
namespace attention {
namespace {

// With only the sums numbered `kept`, and the products and sides that they need.
Attention WithSums(const Attention& whole, const Dims& kept) {
  const Computation& function = *whole.function;
  Attention part = whole;
  part.products.clear();
  part.sums.clear();
  part.sides.clear();
  Instructions weights;
  std::vector<bool> needed(function.id_bound());
  for (const int64_t sum : kept) {
    part.sums.push_back(whole.sums[sum]);
    weights.push_back(function.root()->operand(sum));
    needed[weights.back()->id()] = true;
  }
  const Instructions order = function.PostOrder();
  for (const Instruction* op : std::views::reverse(order)) {
    for (const Instruction* operand : op->operands())
      needed[operand->id()] = needed[operand->id()] || needed[op->id()];
  }
  part.function = function.parent().AddComputation(function.name);
  Builder b(*part.function, function.root()->origin);
  Instructions copies(function.id_bound());
  for (int64_t i = 0; i < std::ssize(function.parameters()); ++i) {
    const Instruction& parameter = *function.parameters()[i];
    if (!needed[parameter.id()]) continue;
    copies[parameter.id()] = b.Parameter(parameter.shape);
    if (i < whole.first_side()) {
      part.products.push_back(whole.products[i]);
    } else {
      part.sides.push_back(whole.sides[i - whole.first_side()]);
    }
  }
  const auto copies_of = [&](Instructions originals) {
    for (Instruction*& each : originals) each = copies[each->id()];
    return originals;
  };
  for (const Instruction* op : order) {
    if (needed[op->id()] && !op->is(Opcode::kParameter))
      copies[op->id()] = part.function->AddClone(*op, copies_of(op->operands()));
  }
  part.function->set_root(b.Tuple(copies_of(weights)));
  return part;
}

void TradeRowsAndColumns(Builder& b, Attention& attention) {
  const Dims order = Concat(attention.batch_axes(), attention.column_axes(), attention.row_axes());
  const auto renumber = [&](OnAxes& array) {
    Dims old = order;
    std::erase_if(old, [&](int64_t axis) { return !Contains(array.axes, axis); });
    array = {array.Spread(b, old, attention.sizes), Pick(InversePermutation(order), old)};
  };
  for (Attention::Product& product : attention.products) {
    renumber(product.rows);
    renumber(product.columns);
    std::swap(product.rows, product.columns);
  }
  for (Attention::Sum& sum : attention.sums) {
    if (sum.values) renumber(*sum.values);
    sum.down = !sum.down;
  }
  std::ranges::for_each(attention.sides, renumber);
  attention.row_rank = attention.column_axes().size();
  attention.sizes = Pick(attention.sizes, order);
}

// A few rows go at the speed of reading, and a contraction reads a quantized cache as it is stored.
bool WidensItsCache(Attention& attention, const HostScalars& host) {
  return attention.SizeOf(attention.row_axes()) <= kMostStreamedRows &&
         std::ranges::any_of(attention.ColumnMatrices(), [&](const OnAxes* matrix) {
           const OperandExpression computed = ComputedOperand(*matrix->value, host);
           return computed.demand.bytes <= 0.75 * matrix->value->shape.byte_size();
         });
}

// An op, as the kernels that will run it, each with the results that it gives.
struct PlannedOp {
  Instruction* op;
  Attention whole = Attention::Of(*op);
  std::vector<std::pair<Attention, Dims>> kernels;
};

// Returns why it cannot have any, if so.
std::optional<std::string> ChooseKernels(PlannedOp& planned, const HostScalars& host,
                                         const PassContext& context) {
  auto& [op, whole, kernels] = planned;
  if (WidensItsCache(whole, host))
    return "plain dots read the keys and values without widening them in memory";
  const Dims& down = op->as<AttentionAttrs>().down;
  if (down.empty() || context.target.capabilities().attention_sums_down) {
    kernels.emplace_back(whole, Sequence(0, op->shape.leaf_count()));
  } else {
    const Dims across = Complement(whole.sums.size(), down);
    if (!across.empty()) kernels.emplace_back(WithSums(whole, across), across);
    if (whole.row_rank == 0) return "there is only one query";
    Builder b(*op);
    TradeRowsAndColumns(b, kernels.emplace_back(WithSums(whole, down), down).first);
  }
  for (auto& [kernel, numbers] : kernels) {
    const std::optional<AttentionBlocks> blocks =
        kernel.products.empty() ? std::nullopt
                                : BestBlocks(context.target, ShapeOf(kernel, context));
    if (!blocks) return "the target's kernel does not suit so few queries or such large heads";
    kernel.blocks = {blocks->rows, blocks->columns, blocks->slices};
  }
  return std::nullopt;
}

// Large heads in f32, and short rows, are quicker in the library. That is worth their memory if it
// is in proportion to the matrices', or if the gain is great and they still fit easily.
std::optional<std::string> WhyStoringPays(const std::vector<PlannedOp>& region,
                                          const PassContext& context) {
  constexpr double kLeastGainSeconds = 200e-6;
  constexpr double kSmallGain = 1.2, kGreatGain = 2;
  constexpr int64_t kScoresToMatrices = 8, kMemoryToScores = 64;
  if (!context.plan.stores_scores) return std::nullopt;
  double fused = 0, stored = 0;
  bool are_modest = true, fit_easily = true;
  for (const PlannedOp& planned : region) {
    fused += EstimateSeconds(planned.whole, context);
    stored += EstimateStoredSeconds(planned.whole, context);
    const AttentionShape shape = ShapeOf(planned.whole, context);
    are_modest &= 1.0 * shape.rows * shape.columns <=
                  1.0 * kScoresToMatrices * shape.depths[0] * (shape.rows + shape.columns);
    fit_easily &= Product(planned.whole.sizes) * ByteWidth(ElementType::kF32) <=
                  context.target.memory_bytes / kMemoryToScores;
  }
  if (!fit_easily || fused <= (are_modest ? kSmallGain : kGreatGain) * stored + kLeastGainSeconds)
    return std::nullopt;
  return absl::StrFormat("they fit, and are predicted to take %.1f us against %.1f us fused",
                         stored * 1e6, fused * 1e6);
}

absl::Status Build(PlannedOp& planned) {
  Builder b(*planned.op);
  const Attention& whole = planned.whole;
  const bool bound_products =
      whole.SizeOf(whole.row_axes()) > kMostStreamedRows && AddsToScores(whole);
  Instructions results(planned.op->shape.leaf_count());
  for (auto& [kernel, numbers] : planned.kernels) {
    AddBlockMap(b, kernel, bound_products);
    const Instructions made = ResultsOf(b, kernel.Build(b));
    for (size_t i = 0; i < numbers.size(); ++i) results[numbers[i]] = made[i];
  }
  ReplaceResults(b, *planned.op, results);
  return b.status();
}

// The sweeps of one region all come from its first dot.
using RegionName = std::pair<int, int>;
RegionName NameOf(const OriginPtr& origin) {
  return origin != nullptr ? RegionName(origin->line, origin->column) : RegionName();
}

// They are fused or stored together, so that they agree on the bits of each score.
absl::Status PlanRegion(const Instructions& ops, const HostScalars& host, PassContext& context) {
  std::vector<PlannedOp> region;
  std::optional<std::string> obstacle;
  for (Instruction* op : ops) {
    if (!obstacle) obstacle = ChooseKernels(region.emplace_back(op), host, context);
  }
  if (!obstacle) obstacle = WhyStoringPays(region, context);
  if (!obstacle) {
    // Readers first: each holds the results of earlier ones, and replacing those updates it.
    for (PlannedOp& planned : std::views::reverse(region)) MESHLOOM_TRY(Build(planned));
    return absl::OkStatus();
  }
  const OriginPtr& origin = ops[0]->origin;
  std::erase_if(context.remarks, [&](const Remark& remark) {
    return remark.pass == "fuse-attention" && remark.kind == Remark::Kind::kApplied &&
           NameOf(remark.origin) == NameOf(origin);
  });
  context.remarks.push_back({.kind = Remark::Kind::kDeclined,
                             .pass = "plan-attention",
                             .origin = origin,
                             .message = absl::StrCat("the scores are stored: ", *obstacle),
                             .on_attention = true});
  return absl::OkStatus();
}

}  // namespace
}  // namespace attention

absl::StatusOr<bool> PlanAttention(Module& module, PassContext& context) {
  std::map<attention::RegionName, Instructions> regions;
  for (const Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      if (op->is(Opcode::kAttention) && op->as<AttentionAttrs>().block.empty())
        regions[attention::NameOf(op->origin)].push_back(op);
    }
  }
  if (regions.empty()) return false;
  const HostScalars host(module);
  for (const auto& [name, ops] : regions) MESHLOOM_TRY(attention::PlanRegion(ops, host, context));
  // What was replaced would otherwise be decomposed.
  MESHLOOM_TRY(RemoveDeadCode(module, context).status());
  return true;
}

}  // namespace meshloom
