#include "passes/attention/fuse_attention.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_join.h>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "passes/attention/softmax_form.h"
#include "passes/attention/sweep.h"

namespace meshloom {
namespace attention {
namespace {

// Puts the sinks in the graph's order, and returns those that each instruction follows from.
std::vector<SinkSet> TraceSinks(Region& region) {
  const Computation& computation = region.members[0]->parent();
  std::vector<SinkSet> needs(computation.id_bound());
  auto unplaced = region.sinks.begin();
  for (const Instruction* op : computation.PostOrder()) {
    for (const Instruction* operand : op->operands()) needs[op->id()] |= needs[operand->id()];
    const auto sink = std::ranges::find(unplaced, region.sinks.end(), op, &Sink::op);
    if (sink == region.sinks.end()) continue;
    needs[op->id()] |= SinkSet{1} << (unplaced - region.sinks.begin());
    std::iter_swap(unplaced++, sink);
  }
  return needs;
}

// Whether a dot has no wish for precision, and its result is only rounded.
bool EndsInBf16(const Instruction& dot) {
  const Instruction* reader = OnlyUser(dot);
  while (reader != nullptr && Rearranges(*reader)) reader = OnlyUser(*reader);
  return *PrecisionOf(dot) == DotPrecision() && reader != nullptr && reader->is(Opcode::kConvert) &&
         reader->type() == ElementType::kBF16;
}

class RegionFuser {
 public:
  RegionFuser(Region& region, VisibilityEstimator& estimator)
      : region_(region),
        axes_(region.axes),
        terms_(region, TraceSinks(region)),
        b_(*region.members[0]),
        context_{b_, region_, terms_, estimator, ElementType::kF32} {
    for (const Sink& sink : region.sinks) weights_.push_back(terms_.OfScores(*sink.scores));
  }

  // Fusing saves little if an array like the scores is read from memory anyway.
  bool ReadsStoredScores() const {
    return std::ranges::any_of(terms_.all(), [&](const Term& term) {
      return term.kind == Term::Kind::kArray && IsFloat(term.type) &&
             axes_.Includes(term.axes, region_.space);
    });
  }

  // Returns how many products each sweep makes for a block.
  absl::StatusOr<Dims> Fuse() {
    ChooseTypes();
    PlanSweeps();
    Dims products;
    for (const Sweep& sweep : sweeps_) {
      results_.push_back(BuildSweep(context_, sweep));
      Instruction* op = results_.back()[0].value;
      if (op->is(Opcode::kGetTupleElement)) op = op->operand(0);
      MESHLOOM_TRY(b_.status());
      if (std::ranges::any_of(region_.members,
                              [](auto* member) { return member->hints.repeated.has_value(); })) {
        op->hints.repeated = true;
      }
      products.push_back(op->as<AttentionAttrs>().products +
                         std::ranges::count_if(sweep.sums, [](const Sweep::Sum& sum) {
                           return sum.values != nullptr;
                         }));
    }
    Instructions replacements;
    for (const Sink& sink : region_.sinks) {
      b_.set_origin(sink.op->origin);
      replacements.push_back(Finish(sink, places_[replacements.size()]));
    }
    MESHLOOM_TRY(b_.status());
    for (size_t i = 0; i < replacements.size(); ++i)
      region_.sinks[i].op->ReplaceWith(replacements[i]);
    return products;
  }

 private:
  // Where a sink's sum is among the sweeps' results.
  struct Place {
    size_t sweep = 0;
    size_t result = 0;
    std::optional<SoftmaxForm> form;
    size_t gated_result = 0;  // That of `form->gated`.
  };

  // One type for the whole region, so that a product has the same bits in every sweep.
  void ChooseTypes() {
    std::vector<ElementType> types;
    const auto note = [&](const Instruction& dot, ElementType left, ElementType right) {
      types.insert(types.end(), {left, right});
      if (!PrecisionOf(dot)->AllowsTf32(/*by_default=*/true))
        context_.precision.operands = OperandPrecision::kHighest;
    };
    for (const ScoreProduct& product : region_.products) {
      note(*product.dot, product.queries.value->type(), product.keys.value->type());
    }
    const auto weight_type = [&](size_t sink) {
      return terms_[Unwidened(terms_, weights_[sink])].type;
    };
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (region_.sinks[i].values && weight_type(i) != ElementType::kF32) narrow_ = weight_type(i);
    }
    for (size_t i = 0; i < weights_.size(); ++i) {
      const Sink& sink = region_.sinks[i];
      if (!sink.values) continue;
      // The gradient of f32 scores from bf16 heads: its dots are f32 only because the scores are.
      const bool may_round =
          region_.has_softmax && narrow_ == ElementType::kBF16 && EndsInBf16(*sink.op);
      note(*sink.op, may_round ? narrow_ : weight_type(i), sink.values->value->type());
    }
    if (std::ranges::count(types, types[0]) == std::ssize(types)) context_.operand_type = types[0];
  }

  void PlanSweeps() {
    const std::vector<Sink>& sinks = region_.sinks;
    places_.resize(sinks.size());
    Maxima maxima;
    for (size_t i = 0; i < sinks.size(); ++i) {
      if (sinks[i].is_maximum) maxima[Unwidened(terms_, weights_[i])] |= SinkSet{1} << i;
    }
    // How many sinks wait for each, one after another. Those of one height wait for none of it.
    Dims heights(sinks.size());
    for (size_t later = sinks.size(); later-- > 0;) {
      for (size_t i = 0; i < later; ++i) {
        if (terms_.NeedsOf(*sinks[later].op) >> i & 1)
          heights[i] = std::max(heights[i], heights[later] + 1);
      }
    }
    absl::flat_hash_map<int64_t, size_t> by_height;
    for (size_t i = 0; i < sinks.size(); ++i) {
      const Sink& sink = sinks[i];
      Place& place = places_[i];
      if (sink.is_maximum) {
        place.sweep = SoftmaxOf(Unwidened(terms_, weights_[i]), std::nullopt);
        continue;
      }
      const Matrix* values = sink.values ? &*sink.values : nullptr;
      place.form = FindSoftmaxForm(terms_, region_, sink, maxima, narrow_);
      if (const auto& form = place.form) {
        place.sweep = SoftmaxOf(form->logit, form->slope);
        place.result =
            1 + AddSum(sweeps_[place.sweep],
                       {form->weight, form->product != nullptr ? &form->product->keys : values});
        if (form->gated) place.gated_result = 1 + AddSum(sweeps_[place.sweep], {*form->gated});
        continue;
      }
      place.sweep = by_height.try_emplace(heights[i], sweeps_.size()).first->second;
      if (place.sweep == sweeps_.size()) sweeps_.emplace_back();
      place.result = AddSum(sweeps_[place.sweep], PlainSum(sink, weights_[i], values));
    }
    KeepProductsWide();
    NarrowResults();
  }

  // The gradient takes rowsum(dP * P) from each dP, and the two must cancel where one key has all
  // the weight. That sum no longer sees dP rounded, so the other sweeps do not either.
  void KeepProductsWide() {
    for (const Place& place : places_) {
      if (!place.form || place.form->product == nullptr) continue;
      const Instruction& dot = *place.form->product->dot;
      if (terms_.Unrounded(place.form->logit, dot) != place.form->logit) continue;
      for (Sweep& sweep : sweeps_) {
        if (sweep.logit) continue;
        for (Sweep::Sum& sum : sweep.sums) sum.weight = terms_.Unrounded(sum.weight, dot);
      }
    }
  }

  Sweep::Sum PlainSum(const Sink& sink, TermId weight, const Matrix* values) const {
    // The op rounds for itself.
    if (values != nullptr) weight = Unwidened(terms_, weight);
    const Term& term = terms_[weight];
    if (values != nullptr && term.is(Opcode::kConvert) && term.type == context_.operand_type &&
        terms_[term.operands[0]].type == ElementType::kF32) {
      weight = term.operands[0];
    }
    return {weight, values, sink.over_keys ? std::nullopt : std::optional(sink.swept)};
  }

  // A sum that is a sink's whole result can be stored in its type.
  void NarrowResults() {
    for (size_t i = 0; i < places_.size(); ++i) {
      const Sink& sink = region_.sinks[i];
      const Place& place = places_[i];
      const auto shares = [&](const Place& other) {
        return other.sweep == place.sweep && other.result == place.result;
      };
      const Dims swept_by_op = sink.over_keys ? region_.keys : region_.queries;
      if (sweeps_[place.sweep].logit || !sink.values ||
          std::ranges::count_if(places_, shares) > 1 || !axes_.Includes(swept_by_op, sink.swept)) {
        continue;
      }
      sweeps_[place.sweep].sums[place.result].type = sink.op->type();
    }
  }

  size_t SoftmaxOf(TermId logit, std::optional<double> slope) {
    auto sweep = std::ranges::find_if(sweeps_, [&](const Sweep& each) {
      return each.logit == logit && (!slope || !each.slope || each.slope == slope);
    });
    if (sweep == sweeps_.end()) sweep = sweeps_.insert(sweep, {.logit = logit});
    if (slope) sweep->slope = slope;
    return sweep - sweeps_.begin();
  }

  size_t AddSum(Sweep& sweep, const Sweep::Sum& sum) const {
    const auto same = std::ranges::find_if(sweep.sums, [&](const Sweep::Sum& each) {
      return each.weight == sum.weight && each.down == sum.down &&
             SpellingOf(each.values) == SpellingOf(sum.values);
    });
    if (same != sweep.sums.end()) return same - sweep.sums.begin();
    sweep.sums.push_back(sum);
    return sweep.sums.size() - 1;
  }

  // Each dot has its own names for the axes of a matrix's depth, so those go by their order.
  std::pair<const Instruction*, Dims> SpellingOf(const Matrix* matrix) const {
    if (matrix == nullptr) return {};
    Dims spelling;
    const Dims depth = axes_.Refined(matrix->depth);
    for (const int64_t axis : axes_.Refined(matrix->layout)) {
      const int64_t place = std::ranges::find(depth, axis) - depth.begin();
      spelling.insert(spelling.end(),
                      {place < std::ssize(depth) ? -1 - place : axis, axes_.sizes()[axis]});
    }
    return {matrix->value, spelling};
  }

  Instruction* Reduce(Opcode combiner, Instruction* x, Dims dims) {
    if (dims.empty()) return x;
    return b_.Reduce(x, b_.Constant(*IdentityOf(combiner, x->type())), std::move(dims),
                     b_.Combiner(combiner, x->type()));
  }

  // Applies what was taken out of a softmax's sum.
  Instruction* Rescaled(const Place& place) {
    const SoftmaxForm& form = *place.form;
    const std::vector<OnAxes>& results = results_[place.sweep];
    const OnAxes &maxima = results[0], &sum = results[place.result];
    constexpr ElementType kType = ElementType::kF32;
    const TermId largest =
        terms_.Convert(terms_.Array(maxima.value, maxima.axes), terms_[form.logit].type);
    TermId scale = terms_.Constant(kType, 1);
    for (const TermId factor : form.row_factors) {
      scale =
          terms_.Op(Opcode::kMultiply, kType,
                    {scale, terms_.Convert(terms_.Substitute(factor, form.logit, largest), kType)});
    }
    const Dims rows = Sequence(0, sum.axes.size());
    Instruction* by_row = terms_.Materialize(b_, scale).Spread(b_, sum.axes, axes_.sizes());
    if (form.gated) {
      // A row with every gate shut sums to zero, though its factors may be NaN.
      Instruction* passed = results[place.gated_result].value;
      by_row =
          b_.Select(b_.Compare(Comparison::kEq, passed, b_.Fill(passed->shape, 0)), passed, by_row);
    }
    Instruction* value = sum.value;
    if (form.product != nullptr) {
      Instruction* queries = ArrangeMatrix(context_, form.product->queries, sum.axes)
                                 .Spread(b_, sum.axes, axes_.sizes());
      value = Reduce(Opcode::kAdd, b_.Binary(Opcode::kMultiply, value, b_.Convert(queries, kType)),
                     {std::ssize(rows)});
    }
    return b_.Binary(Opcode::kMultiply, value, b_.Broadcast(by_row, value->dims(), rows));
  }

  Instruction* Finish(const Sink& sink, const Place& place) {
    OnAxes sum = results_[place.sweep][place.result];
    if (place.form) sum.value = Rescaled(place);
    if (sink.values) sum = axes_.Unfold(b_, sum.value, Concat(sum.axes, sink.values->depth));

    const Opcode combiner = sink.is_maximum ? Opcode::kMaximum : Opcode::kAdd;
    Dims unswept;
    for (const int64_t axis : axes_.Without(sum.axes, sink.layout))
      unswept.push_back(*sum.DimOf(axis));
    sum = {Reduce(combiner, sum.value, unswept), axes_.Common(sum.axes, sink.layout)};
    sum.value = b_.Convert(sum.value, sink.op->type());
    Instruction* result =
        b_.Reshape(sum.Spread(b_, axes_.Refined(sink.layout), axes_.sizes()), sink.op->dims());
    if (sink.values || IsIdentityFor(*sink.op->called[0], *sink.op->operand(1))) return result;
    return b_.Binary(combiner, result, sink.op->operand(1));
  }

  Region& region_;
  const ScoreAxes& axes_;
  Terms terms_;
  Builder b_;
  SweepContext context_;
  ElementType narrow_ = ElementType::kF32;
  Dims weights_;  // By sink.
  std::vector<Place> places_;
  std::vector<Sweep> sweeps_;
  std::vector<std::vector<OnAxes>> results_;  // By sweep.
};

// So that none of its dots starts another region.
void RemoveRegion(const Region& region) {
  Computation& computation = region.members[0]->parent();
  for (const Sink& sink : region.sinks) computation.Remove(sink.op);
  const Instructions order = computation.PostOrder();
  for (Instruction* op : std::views::reverse(order)) {
    if (region.layouts.contains(op)) computation.Remove(op);
  }
}

absl::StatusOr<bool> FuseRegion(Region& region, VisibilityEstimator& estimator, Remarks& remarks) {
  const Instruction& first = *region.members[0];
  const auto remark = [&](Remark::Kind kind, std::string message) {
    remarks.push_back({.kind = kind,
                       .pass = "fuse-attention",
                       .origin = first.origin,
                       .message = std::move(message),
                       .on_attention = true});
  };
  const auto decline = [&](absl::string_view reason) {
    remark(Remark::Kind::kDeclined,
           absl::StrCat("the scores ", first.shape.ToString(), " are stored: ", reason));
    return false;
  };
  if (!region.obstacle.empty()) return decline(region.obstacle);
  RegionFuser fuser(region, estimator);
  if (!region.has_softmax && fuser.ReadsStoredScores())
    return decline("they are combined with another array of their size");
  MESHLOOM_ASSIGN(const Dims products, fuser.Fuse());
  remark(Remark::Kind::kApplied,
         absl::StrCat("fused attention: the scores ", first.shape.ToString(), " are never stored; ",
                      products.size() == 1 ? "one pass" : absl::StrCat(products.size(), " passes"),
                      " over them, with ", absl::StrJoin(products, " + "), " products"));
  RemoveRegion(region);
  return true;
}

}  // namespace
}  // namespace attention

absl::StatusOr<bool> FuseAttention(Module& module, PassContext& context) {
  bool changed = false;
  attention::VisibilityEstimator estimator;
  for (Computation* computation : module.ArrayComputations()) {
    Dims seeds;
    for (const Instruction* op : computation->PostOrder()) {
      if (attention::MayMakeScores(*op)) seeds.push_back(op->id());
    }
    std::vector<bool> seen(computation->id_bound());
    for (const int64_t id : seeds) {
      if (seen[id] || computation->Find(id) == nullptr) continue;
      attention::Region region = attention::FindRegion(*computation->Find(id));
      if (!region.is_attention) continue;
      for (const Instruction* member : region.members) {
        if (member->id() < std::ssize(seen)) seen[member->id()] = true;
      }
      MESHLOOM_ASSIGN(const bool fused, attention::FuseRegion(region, estimator, context.remarks));
      changed |= fused;
    }
  }
  return changed;
}

}  // namespace meshloom
