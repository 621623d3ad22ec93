#include "passes/attention/plan_attention.h"

#include <algorithm>
#include <ranges>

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

bool Plan(Builder& b, Instruction& op, const HostScalars& host, PassContext& context) {
  Attention whole = Attention::Of(op);
  if (whole.blocks) return false;
  const auto decline = [&](const char* reason) {
    context.remarks.push_back({.kind = Remark::Kind::kDeclined,
                               .pass = "plan-attention",
                               .origin = op.origin,
                               .message = absl::StrCat("the scores are stored after all: ", reason),
                               .on_attention = true});
    return false;
  };
  if (WidensItsCache(whole, host))
    return decline("plain dots read the keys and values without widening them in memory");

  // Each kernel, and the results that it gives.
  std::vector<std::pair<Attention, Dims>> kernels;
  const Dims& down = op.as<AttentionAttrs>().down;
  if (down.empty() || context.target.capabilities().attention_sums_down) {
    kernels.emplace_back(whole, Sequence(0, op.shape.leaf_count()));
  } else {
    const Dims across = Complement(whole.sums.size(), down);
    if (!across.empty()) kernels.emplace_back(WithSums(whole, across), across);
    if (whole.row_rank == 0) return decline("there is only one query");
    TradeRowsAndColumns(b, kernels.emplace_back(WithSums(whole, down), down).first);
  }
  for (auto& [kernel, numbers] : kernels) {
    const std::optional<AttentionBlocks> blocks =
        kernel.products.empty() ? std::nullopt
                                : BestBlocks(context.target, ShapeOf(kernel, context));
    if (!blocks) return decline("the target's kernel does not take this shape");
    kernel.blocks = {blocks->rows, blocks->columns, blocks->slices};
  }

  const bool bound_products =
      whole.SizeOf(whole.row_axes()) > kMostStreamedRows && AddsToScores(whole);
  Instructions results(op.shape.leaf_count());
  for (auto& [kernel, numbers] : kernels) {
    AddBlockMap(b, kernel, bound_products);
    const Instructions made = ResultsOf(b, kernel.Build(b));
    for (size_t i = 0; i < numbers.size(); ++i) results[numbers[i]] = made[i];
  }
  ReplaceResults(b, op, results);
  return true;
}

}  // namespace
}  // namespace attention

absl::StatusOr<bool> PlanAttention(Module& module, PassContext& context) {
  std::optional<HostScalars> host;
  MESHLOOM_ASSIGN(const bool changed,
                  RewriteEach(module, Opcode::kAttention, [&](Builder& b, Instruction& op) {
                    if (!host) host.emplace(module);
                    return attention::Plan(b, op, *host, context);
                  }));
  // What was replaced would otherwise be decomposed.
  if (changed) MESHLOOM_TRY(RemoveDeadCode(module, context).status());
  return changed;
}

}  // namespace meshloom
