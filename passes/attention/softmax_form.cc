#include "passes/attention/softmax_form.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace meshloom::attention {
namespace {

constexpr ElementType kWide = ElementType::kF32;
constexpr size_t kMostFactors = 32;

class FormFinder {
 public:
  FormFinder(Terms& terms, const Region& region, const Maxima& maxima, ElementType narrow)
      : terms_(terms), region_(region), maxima_(maxima), narrow_(narrow) {}

  std::optional<SoftmaxForm> Find(const Sink& sink) {
    if (!sink.over_keys || !Factorize(terms_.OfScores(*sink.scores))) return std::nullopt;
    const std::optional<TermId> exponential = TakeFactor([&](const Term& term) {
      return term.streamed && (term.is(Opcode::kExp) || term.is(Opcode::kExp2)) &&
             MayWiden(term.type);
    });
    if (!exponential) return std::nullopt;
    const Matrix* values = sink.values ? &*sink.values : TakeProduct();
    if (!ChooseLogit(*exponential)) return std::nullopt;

    form_.weight = terms_.Exponential();
    for (const TermId factor : factors_) {
      form_.weight =
          terms_.Op(Opcode::kMultiply, kWide, {form_.weight, terms_.Convert(factor, kWide)});
    }
    for (const TermId gate : gates_) {
      form_.weight = Gated(gate, form_.weight, 0);
      form_.gated = Gated(gate, form_.gated.value_or(terms_.Exponential()), 0);
    }
    // The sweep cannot wait for anything that waits for it.
    const SinkSet needs =
        terms_[form_.weight].needs | (values != nullptr ? terms_.NeedsOf(*values->value) : 0);
    if ((needs & ~terms_[form_.logit].needs) != 0) return std::nullopt;
    return form_;
  }

 private:
  bool MayWiden(ElementType type) const { return type == kWide || type == narrow_; }
  bool IsRowWise(TermId id) const { return !terms_[id].streamed && !terms_.VariesByKey(id); }

  TermId Gated(TermId gate, TermId id, double otherwise) {
    const ElementType type = terms_[id].type;
    return terms_.Op(Opcode::kSelect, type, {gate, id, terms_.Constant(type, otherwise)});
  }

  bool Factorize(TermId weight) {
    Dims pending = {weight};
    for (size_t i = 0; i < pending.size(); ++i) {
      if (i == kMostFactors) return false;
      const TermId id = pending[i];
      if (IsRowWise(id)) {
        form_.row_factors.push_back(id);
      } else if (!MayWiden(terms_[id].type) || !Split(terms_[id], pending)) {
        factors_.push_back(id);
      }
    }
    return true;
  }

  // Adds the factors of `term` to `pending`, if it has any.
  bool Split(const Term& term, Dims& pending) {
    const Dims& operands = term.operands;
    if (term.is(Opcode::kMultiply) ||
        (term.is(Opcode::kConvert) && IsAttentionType(terms_[operands[0]].type))) {
      pending.insert(pending.end(), operands.begin(), operands.end());
    } else if (term.is(Opcode::kNegate)) {
      pending.insert(pending.end(), {operands[0], terms_.Constant(kWide, -1)});
    } else if (term.is(Opcode::kDivide) && IsRowWise(operands[1])) {
      const Dims quotient = {terms_.Constant(kWide, 1), terms_.Convert(operands[1], kWide)};
      pending.insert(pending.end(), {operands[0], terms_.Op(Opcode::kDivide, kWide, quotient)});
    } else if (term.is(Opcode::kSelect) &&
               (terms_.ValueOf(operands[1]) == 0 || terms_.ValueOf(operands[2]) == 0)) {
      const bool opens = terms_.ValueOf(operands[2]) == 0;
      const TermId gate =
          opens ? operands[0] : terms_.Op(Opcode::kNot, ElementType::kPred, {operands[0]});
      // In one order, so that the gradient's weight is the forward pass's.
      if (!Contains(gates_, gate)) gates_.insert(std::ranges::lower_bound(gates_, gate), gate);
      pending.push_back(operands[opens ? 1 : 2]);
    } else {
      return false;
    }
    return true;
  }

  std::optional<TermId> TakeFactor(absl::FunctionRef<bool(const Term&)> wanted) {
    std::ranges::sort(factors_);
    const auto found =
        std::ranges::find_if(factors_, [&](TermId id) { return wanted(terms_[id]); });
    if (found == factors_.end()) return std::nullopt;
    const TermId id = *found;
    factors_.erase(found);
    return id;
  }

  const Matrix* TakeProduct() {
    const std::optional<TermId> id =
        TakeFactor([](const Term& term) { return term.kind == Term::Kind::kProduct; });
    if (!id) return nullptr;
    form_.product = &*std::ranges::find(region_.products, terms_[*id].source, &ScoreProduct::dot);
    return &form_.product->keys;
  }

  // The operand of which `term` is a row's shift or a positive multiple.
  std::optional<TermId> Peel(const Term& term, double& slope) const {
    if (!MayWiden(term.type) || term.operands.empty()) return std::nullopt;
    TermId inner = term.operands.front(), other = term.operands.back();
    if (term.is(Opcode::kConvert)) {
      return IsAttentionType(terms_[inner].type) ? std::optional(inner) : std::nullopt;
    }
    if (IsRowWise(inner) && (term.is(Opcode::kAdd) || term.is(Opcode::kMultiply)))
      std::swap(inner, other);
    if (term.is(Opcode::kAdd) || term.is(Opcode::kSubtract)) {
      return IsRowWise(other) ? std::optional(inner) : std::nullopt;
    }
    const double scale = terms_.ValueOf(other).value_or(0);
    if (!(term.is(Opcode::kMultiply) || term.is(Opcode::kDivide)) || !(scale > 0) ||
        !std::isnormal(scale)) {
      return std::nullopt;
    }
    slope *= term.is(Opcode::kMultiply) ? scale : 1 / scale;
    return inner;
  }

  // It is the one whose maximum the program itself shifts by. Under any other, the terms that gates
  // and factors favour could underflow, so only an exponential that stands alone may do without.
  bool ChooseLogit(TermId exponential) {
    form_.slope = terms_[exponential].is(Opcode::kExp2) ? std::numbers::ln2 : 1;
    TermId inner = terms_[exponential].operands[0];
    std::optional<TermId> shifted = ShiftedLogit(inner, exponential);
    while (!shifted) {
      const std::optional<TermId> next = Peel(terms_[inner], form_.slope);
      if (!next) break;
      shifted = ShiftedLogit(inner = *next, exponential);
    }
    if (!shifted && !(factors_.empty() && gates_.empty())) return false;
    form_.logit = shifted.value_or(inner);
    form_.row_factors.push_back(terms_.Substitute(exponential, inner, form_.logit));
    return std::isnormal(static_cast<float>(form_.slope));
  }

  // `inner` behind a gate, or as it is, if `exponential` follows from its maximum.
  std::optional<TermId> ShiftedLogit(TermId inner, TermId exponential) {
    Dims candidates;
    for (const TermId gate : gates_) candidates.push_back(Gated(gate, inner, -INFINITY));
    candidates.push_back(inner);
    for (const TermId logit : candidates) {
      const auto sinks = maxima_.find(logit);
      if (sinks != maxima_.end() && (sinks->second & terms_[exponential].needs) != 0) return logit;
    }
    return std::nullopt;
  }

  Terms& terms_;
  const Region& region_;
  const Maxima& maxima_;
  ElementType narrow_;
  Dims factors_;  // Those that vary along a row.
  Dims gates_;
  SoftmaxForm form_;
};

}  // namespace

TermId Unwidened(const Terms& terms, TermId id) {
  const Term& term = terms[id];
  const bool widens = term.is(Opcode::kConvert) && term.type == kWide &&
                      IsAttentionType(terms[term.operands[0]].type);
  return widens ? term.operands[0] : id;
}

std::optional<SoftmaxForm> FindSoftmaxForm(Terms& terms, const Region& region, const Sink& sink,
                                           const Maxima& maxima, ElementType narrow) {
  return FormFinder(terms, region, maxima, narrow).Find(sink);
}

}  // namespace meshloom::attention
