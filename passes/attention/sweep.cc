#include "passes/attention/sweep.h"

#include <algorithm>

#include "ir/mesh/sharding.h"
#include "ir/rewrite.h"

namespace meshloom::attention {
namespace {

class SweepBuilder {
 public:
  SweepBuilder(SweepContext& context, const Sweep& sweep)
      : context_(context),
        b_(context.b),
        terms_(context.terms),
        axes_(context.region.axes),
        sweep_(sweep) {}

  std::vector<OnAxes> Build() {
    if (sweep_.logit) roots_.push_back(*sweep_.logit);
    for (const Sweep::Sum& sum : sweep_.sums) roots_.push_back(sum.weight);
    for (TermId& root : roots_) root = terms_.Convert(root, ElementType::kF32);
    const std::vector<bool> needed = Needed(/*past_sides=*/true);
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      if (!needed[id] || terms_[id].kind != Term::Kind::kProduct) continue;
      products_.push_back(
          &*std::ranges::find(context_.region.products, terms_[id].source, &ScoreProduct::dot));
      parameters_.push_back(id);
    }
    ChooseAxes();

    for (const ScoreProduct* product : products_) {
      form_.products.push_back({Arranged(product->queries), Arranged(product->keys)});
    }
    for (const Sweep::Sum& sum : sweep_.sums) {
      form_.sums.push_back({.down = sum.down.has_value(), .type = sum.type});
      if (sum.values != nullptr) form_.sums.back().values = Arranged(*sum.values);
    }
    if (sweep_.logit) {
      form_.softmax = {sweep_.slope.value_or(1)};
      parameters_.push_back(terms_.Exponential());
    }
    form_.precision = context_.precision;
    BuildFunction();
    if (!context_.visibility) context_.visibility = context_.estimator.Of(form_);
    form_.visibility = *context_.visibility;

    std::vector<OnAxes> results;
    for (Instruction* result : ResultsOf(b_, form_.Build(b_))) {
      results.push_back({result, Pick(order_, form_.ResultAxes(results.size()))});
    }
    return results;
  }

 private:
  // What is the same for a whole row or column is worked out beforehand. So is a costly mask that
  // several heads share, as dropout's may be.
  bool IsSide(const Term& term) const {
    constexpr int64_t kCostlyOps = 32;
    if (term.streamed || term.is(Opcode::kConstant)) return false;
    const bool is_shared = term.type == ElementType::kPred && term.ops > kCostlyOps &&
                           !axes_.Includes(term.axes, context_.region.space);
    return term.kind != Term::Kind::kOp || is_shared || !axes_.Meet(term.axes, rows_) ||
           !axes_.Meet(term.axes, context_.region.keys);
  }

  std::vector<bool> Needed(bool past_sides) const {
    std::vector<bool> needed(terms_.all().size());
    for (const TermId root : roots_) needed[root] = true;
    for (TermId id = needed.size(); id-- > 0;) {
      if (!needed[id] || (!past_sides && IsSide(terms_[id]))) continue;
      for (const TermId operand : terms_[id].operands) needed[operand] = true;
    }
    return needed;
  }

  // As the gradient of a maximum does.
  bool ComparesScores() const {
    return std::ranges::any_of(
        terms_.all(), [](const Term& term) { return term.streamed && term.is(Opcode::kCompare); });
  }

  // An axis counts rows if all of them meet the same keys and values, and every sum over queries
  // sweeps it. So grouped queries are more rows.
  void ChooseAxes() {
    Dims columns = axes_.Refined(context_.region.keys);
    rows_ = axes_.Without(context_.region.space, columns);
    for (const ScoreProduct* product : products_)
      rows_ = axes_.Without(rows_, product->keys.layout);
    for (const Sweep::Sum& sum : sweep_.sums) {
      if (sum.down) {
        rows_ = axes_.Common(rows_, *sum.down);
      } else if (sum.values != nullptr) {
        rows_ = axes_.Without(rows_, sum.values->layout);
      }
    }
    // A product is sure to have the same bits in two sweeps only if it has the same shape.
    for (const Sink& sink : context_.region.sinks) {
      if (!sink.over_keys && ComparesScores()) rows_ = axes_.Common(rows_, sink.swept);
    }
    for (Dims* side : {&rows_, &columns}) {
      std::ranges::stable_sort(*side, {}, [&](int64_t axis) { return axes_.sizes()[axis]; });
    }
    const Dims batch = axes_.Without(context_.region.space, Concat(rows_, columns));
    order_ = Concat(batch, rows_, columns);
    form_.sizes = Pick(axes_.sizes(), order_);
    form_.batch_rank = batch.size();
    form_.row_rank = rows_.size();
  }

  // From the region's numbers for axes to the op's.
  OnAxes Renumbered(OnAxes array) const {
    for (int64_t& axis : array.axes) axis = std::ranges::find(order_, axis) - order_.begin();
    return array;
  }

  OnAxes Arranged(const Matrix& matrix) const {
    OnAxes arranged = ArrangeMatrix(context_, matrix, order_);
    arranged.value = b_.Convert(arranged.value, context_.operand_type);
    if (const auto& constraint = context_.region.constraint)
      arranged.value = Constrained(arranged, *constraint);
    return Renumbered(arranged);
  }

  // What was asked of the scores is asked of the matrices that they are made from.
  Instruction* Constrained(const OnAxes& matrix, const Constraint& constraint) const {
    Sharding sharding = *constraint.op->shardings[0];
    const std::vector<DimSharding> asked = std::exchange(
        sharding.dims, std::vector(matrix.value->shape.rank(), DimSharding{.open = true}));
    sharding.unreduced.clear();
    bool splits = false;
    for (size_t dim = 0; dim < asked.size(); ++dim) {
      const Dims axes = axes_.Refined(constraint.axes_by_dim[dim]);
      if (asked[dim].axes.empty() || axes.empty() || !matrix.DimOf(axes[0])) continue;
      if (axes.size() > 1 && axes_.sizes()[axes[0]] % AxesSize(asked[dim].axes) != 0) continue;
      sharding.dims[*matrix.DimOf(axes[0])] = asked[dim];
      splits = true;
    }
    if (!splits) return matrix.value;
    Instruction* constrained = b_.Unary(Opcode::kShardingConstraint, matrix.value);
    constrained->shardings = {std::make_shared<const Sharding>(std::move(sharding))};
    return constrained;
  }

  void BuildFunction() {
    const std::vector<bool> needed = Needed(/*past_sides=*/false);
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      if (!needed[id] || !IsSide(terms_[id])) continue;
      const OnAxes side = terms_.Materialize(b_, id);
      const Dims axes = axes_.Common(order_, side.axes);
      form_.sides.push_back(Renumbered({side.Spread(b_, axes, axes_.sizes()), axes}));
      parameters_.push_back(id);
    }
    form_.function = b_.computation().parent().AddComputation("scores");
    Builder inside(*form_.function, b_.origin());
    Instructions built(needed.size());
    for (const TermId id : parameters_)
      built[id] = inside.Parameter(Shape::Scalar(terms_[id].type));
    const auto pick = [&](const Dims& ids) {
      Instructions picked;
      for (const TermId id : ids) picked.push_back(built[id]);
      return picked;
    };
    for (TermId id = 0; id < std::ssize(needed); ++id) {
      if (!needed[id] || built[id] != nullptr) continue;
      const Term& term = terms_[id];
      built[id] =
          inside.Add(term.opcode, Shape::Scalar(term.type), pick(term.operands), term.attrs);
    }
    form_.function->set_root(inside.Tuple(pick(roots_)));
  }

  SweepContext& context_;
  Builder& b_;
  Terms& terms_;
  const ScoreAxes& axes_;
  const Sweep& sweep_;
  Dims roots_;
  std::vector<const ScoreProduct*> products_;
  Dims parameters_;
  Dims rows_;
  Dims order_;  // The op's axes.
  Attention form_;
};

}  // namespace

OnAxes ArrangeMatrix(const SweepContext& context, const Matrix& matrix, DimSpan order) {
  const ScoreAxes& axes = context.region.axes;
  const Dims own = axes.Common(order, matrix.layout);
  Instruction* value = axes.Unfold(context.b, matrix.value, matrix.layout)
                           .Spread(context.b, axes.Union(own, matrix.depth), axes.sizes());
  return {context.b.Reshape(value, Concat(Pick(axes.sizes(), own), {axes.SizeOf(matrix.depth)})),
          own};
}

std::vector<OnAxes> BuildSweep(SweepContext& context, const Sweep& sweep) {
  return SweepBuilder(context, sweep).Build();
}

}  // namespace meshloom::attention
