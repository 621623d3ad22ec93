#include "tests/random/generator/attention.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "ir/rewrite.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

std::map<char, int64_t> AttentionSizes(Draw& draw) {
  // Long ones have blocks to skip, and are kept narrow for the evaluator's sake.
  const bool is_long = draw.Chance(0.15);
  const auto length = [&] {
    if (draw.full_size()) return draw.OneOf<int64_t>({1000, 2048, 8192});
    return is_long ? draw.Integer(130, 330) : draw.OneOf<int64_t>({32, 33, 40, 48, 64, 71, 96});
  };
  const auto features = [&] {
    return is_long ? draw.OneOf({8, 16, 20}) : draw.OneOf({3, 8, 16, 16, 24, 32, 64, 80, 128, 256});
  };
  const int64_t most = draw.full_size() ? 16 : is_long ? 2 : 3;
  const int64_t keys = length();
  const int64_t depth = features();
  return {{'b', is_long || depth > 64 ? 1 : draw.Integer(1, 2)},
          {'h', draw.Integer(1, most)},
          {'g', is_long ? 1 : draw.OneOf({1, 1, 2, 3})},
          {'q', draw.Chance(0.65) ? keys : draw.OneOf<int64_t>({1, 5, length(), length()})},
          {'k', keys},
          {'j', keys + 1},
          {'d', depth},
          {'e', draw.Chance(0.8) ? depth : features()}};
}

// Draws the arguments, and what is done to the scores.
class AttentionInputs {
 public:
  explicit AttentionInputs(NamedOps& ops) : o_(ops), s_(ops.s), draw_(ops.s.draw) {
    if (draw_.Chance(0.2)) return;
    for (size_t i = 0; i < s_.place.meshes[0]->axes.size(); ++i) {
      split_.push_back(draw_.OneOf<std::string>({"b", "hn", "hn", "qk", "qk", "qk", "q", "k", ""}));
    }
  }

  Attention Make() {
    using enum ElementType;
    const ElementType type = draw_.OneOf({kF32, kF32, kBF16, kBF16, kF16});
    Attention a = {.queries = Normal(o_.Shuffled("bqhgd"), type),
                   .keys = Normal(o_.Shuffled("bkhd"), type),
                   .values = Normal(o_.Shuffled("bkhe"), type),
                   .score_type = draw_.Chance(0.7) ? kF32 : type};
    if (draw_.Chance(0.2)) a.softmax_type = a.score_type;
    if (draw_.Chance(0.5)) a.output_gradient = Normal(o_.Shuffled("bqhge"), type);
    if (draw_.Chance(0.2)) a.sinks = Normal("n", a.softmax_type);
    if (draw_.Chance(0.15)) {
      a.near_miss =
          static_cast<NearMiss>(draw_.Integer(1, static_cast<int>(NearMiss::kSumOfSquares)));
    }
    // The check takes only a long sum for a softmax's.
    if (a.near_miss == NearMiss::kSumOfColumns && o_.sizes.at('q') < 32) {
      a.near_miss = NearMiss::kMaximumOfColumns;
    }
    AddEdits(a);
    for (int64_t masks = draw_.OneOf({0, 1, 1, 1, 2}); masks > 0; --masks) AddMask(a);
    if (draw_.Chance(0.12)) {
      a.of_weights = {{Edit::Kind::kMultiply, Scalar(type, 1.25)},
                      {Edit::Kind::kSelect, Argument(o_.Shuffled("bhgqk"), kPred, 0, 1)}};
    }
    return a;
  }

 private:
  Named Argument(const std::string& letters, ElementType type, int64_t low, int64_t high) {
    Instruction* x = s_.Parameter({type, o_.SizesOf(letters)}, low, high).op;
    if (split_.empty()) return {x, letters};
    const MeshPtr& mesh = s_.place.meshes[0];
    Sharding sharding = {mesh, std::vector<DimSharding>(letters.size())};
    for (int64_t axis = 0; axis < split_.size(); ++axis) {
      const size_t dim = letters.find_first_of(split_[axis]);
      if (dim != std::string::npos) sharding.dims[dim].axes.push_back(WholeAxes(*mesh, {axis})[0]);
    }
    for (DimSharding& dim : sharding.dims) dim.axes = MergeAxes(dim.axes);
    x->shardings = {std::make_shared<Sharding>(std::move(sharding))};
    return {x, letters};
  }

  Named Normal(const std::string& letters, ElementType type) {
    const Named x = Argument(letters, type, 0, 0);
    // Parts of a sum would be rounded before the program began.
    if (!x.op->shardings.empty() && !x.op->shardings[0]->unreduced.empty()) x.op->shardings.clear();
    if (!draw_.full_size()) s_.place.arguments->back() = NormalLiteral(x.op->shape, 0, 1, draw_);
    return x;
  }

  Named Scalar(ElementType type, double value) { return {s_.b.Fill(Shape::Scalar(type), value)}; }

  // How far back the key is. The last query may be level with the last key.
  Named Distances() {
    const Named apart = o_.Binary(kSubtract, o_.Positions('q', "qk"), o_.Positions('k', "qk"));
    if (draw_.Chance(0.5)) return apart;
    return o_.Binary(kAdd, apart, o_.sizes.at('k') - o_.sizes.at('q'));
  }

  void AddEdits(Attention& a) {
    const ElementType type = a.score_type;
    // Then most weights are nearly zero, and maxima keep rising. Rounding would not explain where
    // f16 weights underflow, nor what is left of an f32 gradient's terms once they have cancelled.
    const ElementType given = a.queries.op->type();
    const bool is_peaked = a.near_miss == NearMiss::kNone && draw_.Chance(0.3) &&
                           (given == ElementType::kBF16 ||
                            (given == ElementType::kF32 && a.output_gradient.op == nullptr));
    const double scale = (is_peaked ? 6 : 1) / std::sqrt(o_.sizes.at('d'));
    if (a.near_miss == NearMiss::kMaximumOfRawScores || draw_.Chance(0.3)) {
      a.queries = o_.Binary(kMultiply, a.queries, scale);
    } else {
      a.of_scores.push_back({Edit::Kind::kMultiply, Scalar(type, scale)});
    }
    if (draw_.Chance(0.2)) a.of_scores.push_back({Edit::Kind::kSoftCap, Scalar(type, 4)});
    if (draw_.Chance(0.2)) {
      const Named bias = Normal(draw_.OneOf<std::string>({"bnqk", "nqk", "qk", "bk"}), type);
      a.of_scores.push_back(
          {.kind = Edit::Kind::kAdd, .operand = bias, .learned = draw_.Chance(0.3)});
    }
    if (draw_.Chance(0.15)) {
      const Named slopes = o_.Binary(kMultiply, Argument("n", type, 1, 4), -1.0 / 64);
      const Named far = o_.To(o_.Convert(o_.Unary(kAbs, Distances()), type), "nqk");
      a.of_scores.push_back({Edit::Kind::kAdd, o_.Binary(kMultiply, far, slopes)});
    }
  }

  Named Below(const Named& x, int64_t limit) {
    return o_.Compare(Comparison::kLt, x, o_.Filled(x, limit));
  }

  // Documents of uneven lengths, the same for queries and keys if these are as many.
  Named SameSegment() {
    const Named lengths = Argument("b", ElementType::kS32, 9, o_.sizes.at('k') / 2);
    const auto ids = [&](char letter) {
      return o_.To(o_.Binary(kDivide, o_.Positions(letter, {'b', letter}), lengths), "bqk");
    };
    return o_.Compare(Comparison::kEq, ids('q'), ids('k'));
  }

  // Some of these leave rows with no key.
  Named Mask() {
    const int64_t keys = o_.sizes.at('k');
    switch (draw_.Integer(0, 7)) {
      case 0:
        return Below(o_.Unary(kAbs, Distances()), draw_.Integer(1, keys / 2));
      case 1:
        return SameSegment();
      case 2:
        return o_.Compare(Comparison::kLt, o_.Positions('k', "bk"),
                          Argument("b", ElementType::kS32, draw_.Chance(0.2) ? 0 : keys / 4, keys));
      case 3:
        return Argument(draw_.OneOf<std::string>({"bqk", "qk", "bk", "bq"}), ElementType::kPred, 0,
                        1);
      case 4: {
        const Named back = Distances();
        return o_.Binary(kAnd, o_.Unary(kNot, Below(back, 0)), Below(back, draw_.Integer(1, keys)));
      }
      default:
        return o_.Unary(kNot, Below(Distances(), draw_.Chance(0.15) ? 1 : 0));
    }
  }

  void AddMask(Attention& a) {
    Named mask = Mask();
    if (draw_.Chance(0.4)) mask = o_.To(mask, o_.Shuffled("bhgqk"));
    const double finite = a.score_type == ElementType::kF16 ? -2e4 : draw_.OneOf({-1e9, -1e30});
    const double fill = draw_.Chance(0.4) ? -HUGE_VAL : finite;
    if (draw_.Chance(0.12)) {
      a.of_exponentials.push_back({Edit::Kind::kMultiply, o_.Convert(mask, a.softmax_type)});
    } else if (draw_.Chance(0.3)) {
      const Named zeros = o_.To(Scalar(a.score_type, 0), mask.letters);
      a.of_scores.push_back({Edit::Kind::kAdd, o_.Select(mask, zeros, fill)});
    } else {
      a.of_scores.push_back({Edit::Kind::kSelect, mask, fill});
    }
  }

  NamedOps& o_;
  Scope& s_;
  Draw& draw_;
  // For each axis of the mesh, the letters that it splits. Empty if each argument goes its own way.
  std::vector<std::string> split_;
};

Instructions OpsOf(Attention& attention) {
  Instructions ops;
  for (const Named* array : attention.Arrays()) ops.push_back(array->op);
  return ops;
}

// The results for arrays that are the first elements of `tuple`.
Instructions SpellFrom(Instruction* tuple, NamedOps ops, Attention attention) {
  int64_t index = 0;
  for (Named* array : attention.Arrays()) array->op = ops.s.b.Element(tuple, index++);
  return SpellAttention(ops, attention);
}

Instructions InBranch(NamedOps& ops, Attention attention) {
  Scope& s = ops.s;
  Instruction* tuple = s.b.Tuple(OpsOf(attention));
  Scope inner = s.Inner(*s.b.computation().parent().AddComputation("branch"));
  Computation& branch = inner.b.computation();
  branch.set_root(
      inner.b.Tuple(SpellFrom(inner.b.Parameter(tuple->shape), {inner, ops.sizes}, attention)));
  s.Adopt(inner);
  Instruction* index = s.Parameter(Shape::Scalar(ElementType::kS32), 0, 1).op;
  return ResultsOf(s.b, s.b.Add(kConditional, {index, tuple}, {}, {&branch}));
}

// The state is the arrays, a counter and the last results. The queries change sign each trip.
Instructions InLoop(NamedOps& ops, Attention attention) {
  Scope& s = ops.s;
  Instructions initial = OpsOf(attention);
  const int64_t counter = initial.size();
  initial.push_back(s.b.Index(0));
  Scope inner = s.Inner(*s.b.computation().parent().AddComputation("body"));
  Instruction* state = inner.b.Parameter(s.b.Tuple(initial)->shape);
  Instructions next = ResultsOf(inner.b, state);
  next[0] = inner.b.Unary(kNegate, next[0]);
  next[counter] = inner.b.Binary(kAdd, next[counter], inner.b.Index(1));
  for (Instruction* result : SpellFrom(state, {inner, ops.sizes}, attention)) {
    next.push_back(result);
    initial.push_back(s.b.Fill(result->shape, 0));
  }
  Computation& body = inner.b.computation();
  body.set_root(inner.b.Tuple(next));
  state->shape = body.root()->shape;
  s.Adopt(inner);
  const Instructions last =
      ResultsOf(s.b, s.b.Add(kWhile, {s.b.Tuple(initial)}, WhileAttrs{},
                             {CountsTo(s, state->shape, counter, /*limit=*/2, /*step=*/1), &body}));
  return {last.begin() + counter + 1, last.end()};
}

}  // namespace

std::vector<Named*> Attention::Arrays() {
  std::vector<Named*> arrays = {&queries, &keys, &values, &output_gradient, &sinks};
  for (std::vector<Edit>* edits : {&of_scores, &of_exponentials, &of_weights}) {
    for (Edit& edit : *edits) arrays.push_back(&edit.operand);
  }
  std::erase_if(arrays, [](const Named* array) { return array->op == nullptr; });
  return arrays;
}

Instructions AttentionResults(Scope& s) {
  NamedOps ops(s, AttentionSizes(s.draw));
  Attention attention = AttentionInputs(ops).Make();
  const int64_t setting = s.draw.Integer(0, 9);
  Instructions results =
      setting == 0   ? InBranch(ops, attention)
      : setting == 1 ? InLoop(ops, attention)
      : setting == 2
          ? SpellFrom(s.b.Unary(kOptimizationBarrier, s.b.Tuple(OpsOf(attention))), ops, attention)
          : SpellAttention(ops, attention);
  for (Instruction*& x : results) {
    // What is left of terms that cancel or underflow has no bits that every order agrees on.
    Instruction* is_tiny =
        s.b.Compare(Comparison::kLt, s.b.Unary(kAbs, x), s.b.Fill(x->shape, 5e-4));
    x = s.b.Select(is_tiny, s.b.Fill(x->shape, 0), x);
    // Rows with no key may be NaN, which then must be in the same places.
    x = s.b.Select(s.b.Compare(Comparison::kNe, x, x), s.b.Fill(x->shape, 1000), x);
    if (s.draw.Chance(0.15)) x = s.Constrain(x, s.AnyLayout(x->shape));
  }
  return results;
}

}  // namespace meshloom::random_programs
