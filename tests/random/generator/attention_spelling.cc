#include <algorithm>
#include <ranges>

#include "tests/random/generator/attention.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

class Spelling {
 public:
  Spelling(NamedOps& ops, const Attention& attention)
      : o_(ops),
        draw_(ops.s.draw),
        a_(attention),
        type_(attention.queries.op->type()),
        repeats_(draw_.Chance(0.35)),
        joins_sinks_(a_.sinks.op != nullptr && a_.of_exponentials.empty() && draw_.Chance(0.6)) {}

  Instructions Results() {
    const Named output = Forward();
    if (a_.output_gradient.op == nullptr || draw_.Chance(0.7)) Give(output);
    if (a_.output_gradient.op != nullptr) Backward();
    return results_;
  }

 private:
  void Give(const Named& x) { results_.push_back(x.op); }
  Named Moved(const Named& x) { return draw_.Chance(0.2) ? o_.To(x, o_.Shuffled(x.letters)) : x; }
  Named Repeated(const Named& x, const char* letters) { return repeats_ ? o_.To(x, letters) : x; }

  // Records the tanh of a soft cap, of which there is at most one, for the gradient.
  Named Edited(Named x, const std::vector<Edit>& edits) {
    for (const Edit& edit : edits) {
      x = Moved(x);
      if (edit.kind == Edit::Kind::kSelect) {
        x = o_.Select(edit.operand, x, edit.fill);
      } else if (edit.kind == Edit::Kind::kSoftCap) {
        capped_ = o_.Unary(kTanh, o_.Binary(kDivide, x, edit.operand));
        x = o_.Binary(kMultiply, capped_, edit.operand);
      } else {
        x = o_.Binary(edit.kind == Edit::Kind::kAdd ? kAdd : kMultiply, x, edit.operand);
      }
    }
    return x;
  }

  Named BeforeEdits(Named gradient, const std::vector<Edit>& edits) {
    for (const Edit& edit : std::views::reverse(edits)) {
      gradient = Moved(gradient);
      if (edit.kind == Edit::Kind::kSelect) {
        gradient = o_.Select(edit.operand, gradient, 0);
      } else if (edit.kind == Edit::Kind::kSoftCap) {
        const Named part =
            o_.Binary(kMultiply, gradient, o_.Binary(kSubtract, o_.Filled(capped_, 1), capped_));
        gradient = o_.Binary(kAdd, part, o_.Binary(kMultiply, part, capped_));
      } else if (edit.kind == Edit::Kind::kMultiply) {
        gradient = o_.Binary(kMultiply, gradient, edit.operand);
      } else if (edit.learned) {
        Give(o_.SumTo(gradient, edit.operand));
      }
    }
    return gradient;
  }

  // The dimension of keys, which is `k` or `j`, changes to the other.
  static std::pair<int64_t, std::string> Switched(const Named& x, char from, char to) {
    std::string letters = x.letters;
    std::ranges::replace(letters, from, to);
    return {letters.find(to), letters};
  }
  Named WithSinks(const Named& x) {
    const auto [dim, letters] = Switched(x, 'k', 'j');
    std::string rows = x.letters;
    rows.erase(dim, 1);
    Instruction* sinks = o_.To(o_.Convert(a_.sinks, x.op->type()), rows).op;
    sinks = o_.s.b.Reshape(sinks, x.op->shape.WithDim(dim, 1).dims());
    return {o_.s.b.Concatenate({x.op, sinks}, dim), letters};
  }
  Named WithZeros(const Named& x) {
    const auto [dim, letters] = Switched(x, 'k', 'j');
    Instruction* zero = o_.s.b.Fill(Shape::Scalar(x.op->type()), 0);
    return {o_.s.b.PadInDim(x.op, zero, dim, 0, 1), letters};
  }
  Named WithoutSinks(const Named& x) {
    const auto [dim, letters] = Switched(x, 'j', 'k');
    return {o_.s.b.SliceInDim(x.op, dim, 0, o_.sizes.at('k')), letters};
  }

  std::string Row() const { return joins_sinks_ ? "j" : "k"; }
  std::string Summed() const { return a_.near_miss == NearMiss::kSumOfColumns ? "q" : Row(); }

  Named Forward() {
    keys_ = Repeated(a_.keys, "bknd");
    values_ = Repeated(a_.values, "bkne");
    const Named raw = o_.Contract(a_.queries, keys_, "d", a_.score_type);
    Named scores = o_.Convert(Edited(raw, a_.of_scores), a_.softmax_type);
    if (joins_sinks_) scores = WithSinks(scores);

    Named shift = a_.near_miss == NearMiss::kMaximumOfRawScores
                      ? o_.Reduce(kMaximum, raw, "k")
                      : o_.Reduce(kMaximum, scores,
                                  a_.near_miss == NearMiss::kMaximumOfColumns ? "q" : Row());
    const bool adds_sinks =
        a_.sinks.op != nullptr && !joins_sinks_ && a_.near_miss == NearMiss::kNone;
    if (adds_sinks) shift = o_.Binary(kMaximum, shift, a_.sinks);
    exponentials_ = o_.Unary(kExp, o_.Binary(kSubtract, Moved(scores), shift));
    terms_ = Edited(exponentials_, a_.of_exponentials);
    const bool squares = a_.near_miss == NearMiss::kSumOfSquares;
    sums_ = o_.Reduce(kAdd, squares ? o_.Binary(kMultiply, terms_, terms_) : terms_, Summed());
    if (adds_sinks) {
      const Named gap = o_.Unary(kNegate, o_.Binary(kSubtract, shift, a_.sinks));
      sums_ = o_.Binary(kAdd, sums_, o_.Unary(kExp, gap));
    }
    if (!a_.of_exponentials.empty()) sums_ = o_.Binary(kAdd, sums_, 1e-3);

    const bool divides_last =
        a_.output_gradient.op == nullptr && a_.near_miss == NearMiss::kNone && draw_.Chance(0.3);
    normalized_ = divides_last ? terms_ : o_.Binary(kDivide, terms_, sums_);
    weights_ = Edited(o_.Convert(joins_sinks_ ? WithoutSinks(normalized_) : normalized_, type_),
                      a_.of_weights);
    if (a_.near_miss == NearMiss::kWeightsReturned) Give(weights_);
    const Named output = o_.Contract(Moved(weights_), values_, "k", SumType());
    return Moved(divides_last ? o_.Binary(kDivide, output, sums_) : output);
  }

  ElementType SumType() { return draw_.Chance(0.3) ? ElementType::kF32 : type_; }

  // By the quotient rule, or by the rule that JAX can be told to use for a softmax.
  Named BeforeSoftmax(const Named& gradient) {
    if (a_.of_exponentials.empty() && draw_.Chance(0.5)) {
      const Named products = o_.Binary(kMultiply, normalized_, gradient);
      const Named total = o_.Reduce(kAdd, o_.Unary(kNegate, products), Summed());
      return o_.Binary(kAdd, products, o_.Binary(kMultiply, normalized_, total));
    }
    const Named inverse_square =
        o_.Binary(kDivide, o_.Filled(sums_, 1), o_.Binary(kMultiply, sums_, sums_));
    const Named products =
        o_.Binary(kMultiply, o_.Binary(kMultiply, gradient, inverse_square), terms_);
    const Named of_terms = o_.Binary(kAdd, o_.Binary(kDivide, gradient, sums_),
                                     o_.Unary(kNegate, o_.Reduce(kAdd, products, Summed())));
    return o_.Binary(kMultiply, BeforeEdits(of_terms, a_.of_exponentials), exponentials_);
  }

  void Backward() {
    const Named& of_output = a_.output_gradient;
    const char* queries = repeats_ ? "q" : "gq";
    const auto give = [&](const Named& x, const Named& y, const char* summed, const Named& like) {
      if (results_.empty() || draw_.Chance(0.9)) {
        Give(o_.SumTo(o_.Contract(x, y, summed, SumType()), like));
      }
    };
    Named gradient = BeforeEdits(o_.Contract(of_output, values_, "e", type_), a_.of_weights);
    gradient = o_.Convert(gradient, a_.softmax_type);
    gradient = BeforeSoftmax(joins_sinks_ ? WithZeros(gradient) : gradient);
    if (joins_sinks_) gradient = WithoutSinks(gradient);
    gradient = o_.Convert(BeforeEdits(o_.Convert(gradient, a_.score_type), a_.of_scores), type_);
    give(gradient, keys_, "k", a_.queries);
    give(gradient, a_.queries, queries, a_.keys);
    give(weights_, of_output, queries, a_.values);
  }

  NamedOps& o_;
  Draw& draw_;
  const Attention& a_;
  const ElementType type_;
  const bool repeats_;  // Whether keys and values are repeated for each head of queries.
  const bool joins_sinks_;
  // What the gradient reads of the forward pass.
  Named keys_, values_, capped_, exponentials_, terms_, sums_, normalized_, weights_;
  Instructions results_;
};

}  // namespace

Instructions SpellAttention(NamedOps& ops, const Attention& attention) {
  return Spelling(ops, attention).Results();
}

}  // namespace meshloom::random_programs
