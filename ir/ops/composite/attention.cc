#include "ir/ops/composite/attention.h"

#include <algorithm>
#include <cmath>

#include "ir/limits.h"
#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/factors.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

using namespace shape_rules;

class AttentionChecker {
 public:
  explicit AttentionChecker(const ShapeQuery& query)
      : query_(query), attrs_(query.attrs.as<AttentionAttrs>()), rank_(attrs_.sizes.size()) {}

  absl::StatusOr<Shape> Run() {
    MESHLOOM_TRY(CheckCounts());
    batch_ = Sequence(0, attrs_.batch_rank);
    with_rows_ = Sequence(0, attrs_.batch_rank + attrs_.row_rank);
    with_columns_ = Concat(batch_, Sequence(with_rows_.size(), rank_));
    const Shape number = Shape::Scalar(ElementType::kF32);
    const Shape maxima = number.WithDims(Pick(attrs_.sizes, with_rows_));
    std::vector<Shape> results(attrs_.slope ? 1 : 0, maxima);
    for (int64_t i = 0; i < attrs_.products; ++i) {
      MESHLOOM_ASSIGN(const int64_t depth, TakeMatrix(with_rows_));
      MESHLOOM_ASSIGN(const int64_t other, TakeMatrix(with_columns_));
      MESHLOOM_TRY(ExpectCount("terms in a product", other, depth));
    }
    for (size_t i = 0; i < attrs_.values.size(); ++i) {
      MESHLOOM_ASSIGN(const Dims dims, TakeSum(i));
      const ElementType type = query_.declared->Leaves()[results.size()].type();
      if (!IsAttentionType(type)) return BadInput("a sum cannot be ", Name(type));
      results.emplace_back(type, dims);
    }
    std::vector<Shape> parameters(attrs_.products + (attrs_.slope ? 1 : 0), number);
    while (next_ < attrs_.operand_axes.size()) {
      parameters.push_back(Shape::Scalar(query_.operands[next_]->type()));
      MESHLOOM_TRY(Take(Sequence(0, rank_), /*is_matrix=*/false));
    }
    MESHLOOM_TRY(CheckSignature(*query_.called[0], parameters,
                                Shape::Tuple(std::vector(results.size(), number))));
    if (!IsElementwiseFunction(*query_.called[0])) return BadInput("the function is not scalar");
    MESHLOOM_TRY(CheckTheRest(maxima));
    return OneOrTuple(std::move(results));
  }

 private:
  absl::Status CheckCounts() const {
    const auto positive = [](int64_t x) { return x > 0; };
    const int64_t results = attrs_.values.size() + (attrs_.slope ? 1 : 0);
    const bool has_axes = std::ranges::all_of(attrs_.sizes, positive) && attrs_.batch_rank >= 0 &&
                          attrs_.row_rank >= 0 && attrs_.batch_rank < rank_ &&
                          attrs_.row_rank < rank_ - attrs_.batch_rank;
    if (!has_axes) return BadInput("the axes are impossible");
    MESHLOOM_TRY(CheckLimits(Shape(ElementType::kPred, attrs_.sizes)));
    if (attrs_.products < 1 || results < 1 || query_.declared == nullptr) {
      return BadInput("it needs a product and a result");
    }
    if (attrs_.slope ? !(*attrs_.slope > 0 && std::isnormal(static_cast<float>(*attrs_.slope))) ||
                           !attrs_.down.empty()
                     : attrs_.has_least) {
      return BadInput("the softmax is impossible");
    }
    if (!attrs_.block.empty() &&
        (attrs_.block.size() != 3 || !std::ranges::all_of(attrs_.block, positive))) {
      return BadInput("the block is impossible");
    }
    MESHLOOM_TRY(CheckDims("down", attrs_.down, attrs_.values.size()));
    if (query_.operands.size() < attrs_.operand_axes.size() + attrs_.has_least) {
      return BadInput("an operand is missing");
    }
    return ExpectCount("results", query_.declared->leaf_count(), results);
  }

  absl::Status Take(DimSpan allowed, bool is_matrix) {
    if (next_ == attrs_.operand_axes.size()) return BadInput("an operand is missing");
    const Dims& axes = attrs_.operand_axes[next_];
    const Shape& shape = query_.operands[next_++]->shape;
    MESHLOOM_TRY(CheckDims("operand_axes", axes, rank_));
    if (!std::ranges::includes(allowed, axes) || !std::ranges::is_sorted(axes)) {
      return BadInput("operand ", next_ - 1, " has the wrong axes");
    }
    Dims dims = Pick(attrs_.sizes, axes);
    if (is_matrix) dims.push_back(shape.rank() > 0 ? std::max<int64_t>(shape.dims().back(), 1) : 1);
    return ExpectShape("an operand", shape,
                       {is_matrix ? query_.operands[0]->type() : shape.type(), dims});
  }

  // Returns its last size.
  absl::StatusOr<int64_t> TakeMatrix(DimSpan allowed) {
    MESHLOOM_TRY(Take(allowed, /*is_matrix=*/true));
    const Shape& shape = query_.operands[next_ - 1]->shape;
    if (!IsAttentionType(shape.type())) return BadInput("a matrix cannot be ", shape.ToString());
    return shape.dims().back();
  }

  absl::StatusOr<Dims> TakeSum(size_t sum) {
    const bool down = Contains(attrs_.down, sum);
    const Dims dims = Pick(attrs_.sizes, down ? with_columns_ : with_rows_);
    if (attrs_.values[sum] == AttentionAttrs::kNoValues) return dims;
    if (attrs_.values[sum] != next_) return BadInput("the values are out of order");
    MESHLOOM_ASSIGN(const int64_t width, TakeMatrix(down ? with_rows_ : with_columns_));
    return Concat(dims, {width});
  }

  absl::Status CheckTheRest(const Shape& maxima) const {
    std::vector<Shape> expected(attrs_.has_least, maxima);
    if (!attrs_.block.empty() && query_.operands.size() > next_ + expected.size()) {
      const int64_t batch = Product(Pick(attrs_.sizes, batch_));
      const Dims rows = {batch, CeilDiv(maxima.element_count() / batch, attrs_.block[0])};
      const int64_t columns = Product(attrs_.sizes) / maxima.element_count();
      expected.emplace_back(ElementType::kU8, Concat(rows, {CeilDiv(columns, attrs_.block[1])}));
      if (attrs_.slope) expected.emplace_back(ElementType::kF32, rows);
    }
    return ExpectShape("what follows the sides",
                       Shape::Tuple(ShapesOf(query_.operands.subspan(next_))),
                       Shape::Tuple(expected));
  }

  const ShapeQuery& query_;
  const AttentionAttrs& attrs_;
  const int64_t rank_;
  Dims batch_;
  Dims with_rows_;
  Dims with_columns_;
  size_t next_ = 0;
};

absl::StatusOr<Shape> AttentionShapeRule(const ShapeQuery& query) {
  return AttentionChecker(query).Run();
}

// Sequences of like length are split together, and then the keys travel to the queries.
bool SequencesGoTogether(const Attention& form) {
  constexpr int64_t kLargestRatio = 4;
  if (form.row_rank == 0) return false;
  const auto [shorter, longer] = std::minmax(form.sizes[form.last_row_axis()], form.sizes.back());
  return longer % shorter == 0 && longer <= kLargestRatio * shorter;
}

ShardingRule AttentionFactors(const Instruction& op) {
  using enum Factor::Kind;
  const Attention form = Attention::Of(op);
  ShardingRule rule = WholeFactors(op);
  const auto& attrs = op.as<AttentionAttrs>();
  if (op.operands().size() > attrs.operand_axes.size()) return rule;

  const bool together = SequencesGoTogether(form);
  const int64_t last = form.last_column_axis();
  Dims factors;
  for (int64_t axis = 0; axis <= last; ++axis) {
    if (together && axis == last) {
      factors.push_back(factors[form.last_row_axis()]);
      rule.factors[factors.back()] = {kExchanged,
                                      std::min(form.sizes[form.last_row_axis()], form.sizes[last])};
      break;
    }
    const bool is_column = axis > form.last_row_axis();
    const bool summed = is_column || (axis >= form.batch_rank && !attrs.down.empty());
    factors.push_back(rule.Add(!summed        ? kParallel
                               : form.softmax ? kExchanged
                                              : kSummed,
                               form.sizes[axis]));
  }
  const size_t matrices = op.operands().size() - form.sides.size();
  for (size_t i = 0; i < op.operands().size(); ++i) {
    const Dims& axes = attrs.operand_axes[i];
    std::ranges::copy(Pick(factors, axes), rule.operands[i].begin());
    // Every row meets every column, and positions or segment ids are too small to pass round.
    if (together && i >= matrices && Contains(axes, last)) {
      rule.operands[i].back() = ShardingRule::kWhole;
    }
  }
  for (size_t i = 0; i < rule.results.size(); ++i) {
    std::ranges::copy(Pick(factors, form.ResultAxes(i)), rule.results[i].begin());
  }
  return rule;
}

// As if nothing were masked.
double AttentionFlops(const Instruction& op) {
  const Attention form = Attention::Of(op);
  double terms = 0;
  for (const Attention::Product& product : form.products)
    terms += product.rows.value->dims().back();
  for (const Attention::Sum& sum : form.sums)
    terms += sum.values ? sum.values->value->dims().back() : 0;
  return 2 * terms * Product(form.sizes);
}

Instruction* SoftmaxExponential(Builder& b, Instruction* logit, Instruction* largest,
                                double slope) {
  const auto number = [&](double x) { return b.Fill(Shape::Scalar(ElementType::kF32), x); };
  Instruction* difference = b.Binary(Opcode::kSubtract, logit, largest);
  difference = b.Select(b.Compare(Comparison::kLt, difference, number(0)), difference, number(0));
  if (slope != 1) difference = b.Binary(Opcode::kMultiply, difference, number(slope));
  return b.Unary(Opcode::kExp, difference);
}

Instruction* ReduceScores(Builder& b, Opcode opcode, Instruction* scores, Dims axes) {
  const double identity = opcode == Opcode::kAdd ? 0 : -INFINITY;
  return b.Reduce(scores, b.Fill(Shape::Scalar(ElementType::kF32), identity), std::move(axes),
                  b.Combiner(opcode, ElementType::kF32));
}

Instruction* ExpandSum(Builder& b, const Attention& form, const Attention::Sum& sum,
                       Instruction* weights) {
  const Dims batch = form.batch_axes(), swept = sum.down ? form.row_axes() : form.column_axes();
  if (!sum.values) return b.Convert(ReduceScores(b, Opcode::kAdd, weights, swept), sum.type);
  const Dims terms = Sequence(batch.size(), batch.size() + swept.size());
  Instruction* values = sum.values->Spread(b, Concat(batch, swept), form.sizes);
  return b.Convert(b.Dot(b.Convert(weights, values->type()), values,
                         {batch, swept, batch, terms, form.precision}, ElementType::kF32),
                   sum.type);
}

// With every array of scores stored.
Instruction* ExpandAttention(const Instruction& op, Builder& b) {
  const Attention form = Attention::Of(op);
  const Dims batch = form.batch_axes(), all = Sequence(0, form.sizes.size());
  const Dims with_rows = Concat(batch, form.row_axes());
  const Dims with_columns = Concat(batch, form.column_axes());
  Instructions arguments;
  for (const Attention::Product& product : form.products) {
    Instruction* rows = product.rows.Spread(b, with_rows, form.sizes);
    arguments.push_back(
        b.Dot(rows, product.columns.Spread(b, with_columns, form.sizes),
              {batch, {std::ssize(with_rows)}, batch, {std::ssize(with_columns)}, form.precision},
              ElementType::kF32));
  }
  if (form.softmax) arguments.push_back(arguments[0]);  // The logit does not read it.
  for (const OnAxes& side : form.sides) arguments.push_back(side.Spread(b, all, form.sizes));

  Instructions given = ApplyElementwise(b, *form.function, arguments);
  Instructions results;
  if (form.softmax) {
    Instruction* largest = ReduceScores(b, Opcode::kMaximum, given[0], form.column_axes());
    if (form.softmax->least != nullptr) {
      largest = b.Binary(Opcode::kMaximum, largest, form.softmax->least);
    }
    results.push_back(largest);
    arguments[form.products.size()] = SoftmaxExponential(
        b, given[0], b.Broadcast(largest, form.sizes, with_rows), form.softmax->slope);
    given = ApplyElementwise(b, *form.function, arguments);
  }
  for (const Attention::Sum& sum : form.sums) {
    results.push_back(ExpandSum(b, form, sum, given[results.size()]));
  }
  return AsResultOf(op, results, b);
}

bool HasBlocks(const Instruction& op) { return !op.as<AttentionAttrs>().block.empty(); }

}  // namespace

Instruction* RescaleSum(Builder& b, Instruction* sum, Instruction* from, Instruction* to,
                        double slope) {
  Instruction* factor = b.Broadcast(SoftmaxExponential(b, from, to, slope), sum->dims(),
                                    Sequence(0, from->shape.rank()));
  return b.Binary(Opcode::kMultiply, b.Convert(sum, ElementType::kF32), factor);
}

OpInfo AttentionOp() {
  return Op(Opcode::kAttention, "attention", OpInfo::kVariadic, AttentionShapeRule)
      .With<AttentionAttrs>()
      .Calls("to_apply")
      .Multiplies(AttentionFlops)
      .Splits(AttentionFactors)
      .Decomposes({"expand-attention", ExpandAttention, ModuleStage::kLaidOut, HasBlocks});
}

}  // namespace meshloom
