#include "passes/attention/visibility.h"

#include <algorithm>

#include "ir/analysis/queries.h"
#include "ir/evaluator/evaluator.h"
#include "ir/ops/op_table.h"
#include "passes/attention/score_bounds.h"

namespace meshloom::attention {
namespace {

constexpr int64_t kSampledRows = 16;
constexpr int64_t kSampledColumns = 128;
constexpr int kMostConstantOps = 32;
constexpr int64_t kMostConstantElements = 1 << 22;

// A copy of `value` in the computation of `b`, if it is quickly made from constants.
Instruction* CopyIfConstant(Builder& b, const Instruction& value, int& budget) {
  const bool is_simple = Has(value, kElementwise) || Has(value, kMovesData) ||
                         value.is(Opcode::kIota) || value.is(Opcode::kConstant);
  if (!is_simple || --budget < 0 || value.shape.element_count() > kMostConstantElements)
    return nullptr;
  Instructions operands;
  for (const Instruction* operand : value.operands()) {
    operands.push_back(CopyIfConstant(b, *operand, budget));
    if (operands.back() == nullptr) return nullptr;
  }
  return b.Add(value.opcode(), value.shape, operands, value.attrs);
}

// The middles of `count` equal parts, or fewer.
SliceRange Middles(int64_t size, int64_t count) {
  const int64_t stride = CeilDiv(size, count);
  return {stride / 2, size, stride};
}

}  // namespace

std::optional<Literal> VisibilityEstimator::Answer(std::unique_ptr<Module> question) {
  for (const auto& [earlier, answer] : answered_) {
    if (SameComputation(*earlier->entry(), *question->entry())) return answer;
  }
  const absl::StatusOr<std::vector<Literal>> results = Evaluate(*question, {});
  if (!results.ok()) return std::nullopt;  // A constant was written as {...}.
  return answered_.emplace_back(std::move(question), results->front()).second;
}

Attention::Visibility VisibilityEstimator::Of(const Attention& attention) {
  if (attention.row_rank == 0) return {};
  const Dims sequences = {attention.last_row_axis(), attention.last_column_axis()};
  std::vector<SliceRange> ranges(attention.sizes.size(), {0, 1});
  ranges[sequences[0]] = Middles(attention.sizes[sequences[0]], kSampledRows);
  ranges[sequences[1]] = Middles(attention.sizes[sequences[1]], kSampledColumns);
  Dims sampled;
  for (const SliceRange& range : ranges)
    sampled.push_back(CeilDiv(range.limit - range.start, range.stride));

  auto module = std::make_unique<Module>();
  module->set_entry(module->AddComputation("visibility"));
  Builder b(*module->entry());
  bool has_constant = false;
  const auto given = [&](int64_t parameter) -> std::optional<Bounds> {
    const ElementType type = attention.function->parameters()[parameter]->type();
    Instruction* value = IsFloat(type) ? b.Fill({type, sampled}, 1) : nullptr;
    if (const int64_t number = parameter - attention.first_side(); number >= 0) {
      const OnAxes& side = attention.sides[number];
      int budget = kMostConstantOps;
      if (Instruction* copy = CopyIfConstant(b, *side.value, budget)) {
        std::vector<SliceRange> own;
        for (const int64_t axis : side.axes) own.push_back(ranges[axis]);
        value = b.Broadcast(b.Slice(copy, own), sampled, side.axes);
        has_constant = true;
      }
    }
    return value != nullptr ? std::optional(Bounds{value, value}) : std::nullopt;
  };
  module->entry()->set_root(ScoreBounds(b, attention, sampled, given).IsEmpty());
  if (!has_constant || !b.status().ok()) return {};
  const std::optional<Literal> answer = Answer(std::move(module));
  if (!answer) return {};

  const Literal& empty = *answer;
  const int64_t rows = sampled[sequences[0]], columns = sampled[sequences[1]];
  Attention::Visibility visibility;
  int64_t edges = 0;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t open = 0;
    for (int64_t i = row * columns; i < (row + 1) * columns; ++i) {
      open += empty.GetBits(i) == 0;
      edges += i > row * columns && empty.GetBits(i) != empty.GetBits(i - 1);
    }
    visibility.bands.push_back(
        CeilDiv(std::max<int64_t>(open, 1) * Attention::Visibility::kAll, columns));
  }
  visibility.edges = CeilDiv(edges, rows);
  const bool hides = std::ranges::min(visibility.bands) < Attention::Visibility::kAll;
  return hides ? visibility : Attention::Visibility();
}

}  // namespace meshloom::attention
