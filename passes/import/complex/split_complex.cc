#include "passes/import/complex/split_complex.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "ir/values/pairs.h"
#include "passes/import/complex/arithmetic.h"
#include "passes/import/complex/boundaries.h"

namespace meshloom {
namespace {

using enum Opcode;

// Real arrays have parts too.
bool TouchesComplex(const Instruction* op) {
  return HasComplex(op->shape) || op->is(kReal) || op->is(kImag) ||
         std::ranges::any_of(op->operands(),
                             [](const Instruction* x) { return IsComplex(x->type()); });
}

Shape SplitShape(const Shape& shape) {
  return MapArrays(shape, [](const Shape& array) {
    const Shape part = array.WithType(PartType(array.type()));
    return part == array ? array : Shape::Tuple({part, part});
  });
}

// These take a tuple as they take any other value.
bool IsStructure(const Instruction& op) {
  return Has(op, kControlFlow) || op.is(kParameter) || op.is(kTuple) || op.is(kGetTupleElement) ||
         op.is(kOptimizationBarrier) || op.is(kAfterAll) || op.is(kCopy) || op.is(kCustomCall);
}

// A sum, or a choice of one side, treats the parts alike. Returns that function for one part.
Computation* CombinerOfParts(const Computation& combiner, Builder& b) {
  const Instruction& root = *combiner.root();
  if (combiner.parameters().size() != 2 || !IsComplex(root.type())) return nullptr;
  if (CombinerOpcode(combiner) == kAdd) return b.Combiner(kAdd, PartType(root.type()));
  if (!root.is(kParameter)) return nullptr;
  Builder inside(*b.computation().parent().AddComputation(combiner.name), b.origin());
  const Shape part = Shape::Scalar(PartType(root.type()));
  const Instructions sides = {inside.Parameter(part), inside.Parameter(part)};
  inside.computation().set_root(sides[root.as<ParameterAttrs>().number]);
  return &inside.computation();
}

// Ops whose meaning is a decomposition are decomposed while their numbers are still complex.
absl::Status DecomposeComplexOps(Module& module) {
  const auto expand = [](const Instruction& op, Builder& b) {
    return TouchesComplex(&op) ? Info(op.opcode()).decomposition->build(op, b) : nullptr;
  };
  for (bool again = true; std::exchange(again, false);) {
    for (const OpInfo& info : AllOps()) {
      const bool splits = Has(info.opcode, kContraction) || info.opcode == kReduceWindow;
      if (!info.decomposition || splits) continue;
      MESHLOOM_ASSIGN(const bool changed, ExpandEach(module, info.opcode, expand));
      again |= changed;
    }
  }
  return absl::OkStatus();
}

// For each function of complex scalars, the same for one part, if it treats them alike.
using PartCombiners = absl::flat_hash_map<const Computation*, Computation*>;

// Rebuilds an op whose complex operands have become tuples. Nothing else gives it one.
class Splitter {
 public:
  Splitter(const Instruction& op, const PartCombiners& combiners)
      : op_(op), combiners_(combiners), b_(op) {}

  absl::StatusOr<Instruction*> Run() {
    Instruction* value = Split();
    MESHLOOM_TRY(b_.status());
    if (value != nullptr) return value;
    return NotSupported("this ", Info(op_.opcode()).name, " of complex numbers is not supported");
  }

 private:
  Instruction* Split() {
    if (op_.is(kConstant)) return SplitConstant();
    if (op_.is(kIota)) return Joined({Clone({}), {b_, b_.Fill(PartShape(), 0)}});
    if (Has(op_, kContraction)) return SplitContraction();
    if (!op_.called.empty()) {
      Computation* combiner = combiners_.at(op_.called[0]);
      return combiner != nullptr && !op_.is(kSort) ? PartByPart(combiner) : WithMoreOperands();
    }
    const bool is_linear = op_.is(kAdd) || op_.is(kSubtract) || op_.is(kNegate) || op_.is(kSelect);
    return Has(op_, kElementwise) && !is_linear ? SplitElementwise() : PartByPart(nullptr);
  }

  Shape PartShape() const {
    return MapArrays(op_.shape,
                     [](const Shape& array) { return array.WithType(PartType(array.type())); });
  }

  // A real operand has no imaginary part.
  math::Complex PartsOf(Instruction* x) {
    if (!x->shape.is_tuple()) return {{b_, x}, {b_, b_.Fill(x->shape, 0)}};
    return {{b_, b_.Element(x, 0)}, {b_, b_.Element(x, 1)}};
  }

  Instruction* Joined(const math::Complex& z) { return b_.Tuple({z.re.get(), z.im.get()}); }

  math::Expr Clone(InstructionSpan operands) {
    Instruction* clone = b_.computation().AddClone(op_, operands);
    clone->shape = PartShape();
    return {b_, clone};
  }

  Instruction* SplitConstant() {
    const math::Complex z = {Clone({}), Clone({})};
    if (const std::optional<Literal>& value = op_.as<ConstantAttrs>().value) {
      z.re.get()->attrs = ConstantAttrs{PartOf(*value, 0)};
      z.im.get()->attrs = ConstantAttrs{PartOf(*value, 1)};
    }
    return Joined(z);
  }

  Instruction* SplitElementwise() {
    std::vector<math::Complex> x;
    for (Instruction* operand : op_.operands()) x.push_back(PartsOf(operand));
    if (op_.is(kReal)) return x[0].re.get();
    if (op_.is(kImag)) return x[0].im.get();
    if (op_.is(kComplex)) return Joined({x[0].re, x[1].re});
    if (op_.is(kAbs)) return Magnitude(x[0]).get();
    if (op_.is(kCompare)) return CompareComplex(op_.as<CompareAttrs>().direction, x[0], x[1]).get();
    if (op_.is(kConvert)) {
      const math::Expr re = x[0].re.As(PartType(op_.type()));
      if (!IsComplex(op_.type())) return re.get();
      return Joined({re, op_.operand(0)->shape.is_tuple() ? x[0].im.As(re.type()) : re.Filled(0)});
    }
    const std::optional<math::Complex> z = ComplexFunction(op_.opcode(), x);
    return z ? Joined(*z) : nullptr;
  }

  Instruction* SplitContraction() {
    const std::vector<Instructions> sides = {ResultsOf(b_, op_.operand(0)),
                                             ResultsOf(b_, op_.operand(1))};
    Instructions operands = op_.operands();
    math::Exprs parts = {0, 0};
    for (size_t i = 0; i < sides[0].size(); ++i) {
      for (size_t j = 0; j < sides[1].size(); ++j) {
        operands[0] = sides[0][i];
        operands[1] = sides[1][j];
        const math::Expr term = Clone(operands);
        math::Expr& sum = parts[(i + j) % 2];
        sum = sum.is_number() ? term : i + j == 2 ? sum - term : sum + term;
      }
    }
    if (!IsComplex(op_.type())) return parts[0].get();
    return Joined({parts[0], parts[1].is_number() ? parts[0].Filled(0) : parts[1]});
  }

  // Indices and conditions serve both parts.
  Instruction* PartByPart(Computation* combiner) {
    std::vector<Instructions> parts;
    for (const int part : {0, 1}) {
      Instructions operands = op_.operands();
      for (Instruction*& x : operands) x = x->shape.is_tuple() ? b_.Element(x, part) : x;
      Instruction* clone = Clone(operands).get();
      if (combiner != nullptr) clone->called = {combiner};
      parts.push_back(ResultsOf(b_, clone));
    }
    Instructions results = parts[0];
    const std::vector<Shape> shapes = op_.shape.Leaves();
    for (size_t i = 0; i < results.size(); ++i) {
      if (IsComplex(shapes[i].type())) results[i] = b_.Tuple({parts[0][i], parts[1][i]});
    }
    return AsResultOf(op_, results, b_);
  }

  // `function`, which has been split, with each part as a parameter or result of its own.
  Computation* Flattened(const Computation& function) {
    Builder b(*b_.computation().parent().AddComputation(function.name), b_.origin());
    const Instructions& old = function.parameters();
    std::vector<Instructions> parts(old.size());
    // A comparator takes both sides of each array in turn.
    const size_t sides = op_.is(kSort) ? 2 : 1;
    for (size_t first = 0; first < old.size(); first += sides) {
      for (const Shape& leaf : old[first]->shape.Leaves()) {
        for (size_t side = 0; side < sides; ++side)
          parts[first + side].push_back(b.Parameter(leaf));
      }
    }
    Instructions arguments, results;
    for (size_t i = 0; i < old.size(); ++i) arguments.push_back(AsResultOf(*old[i], parts[i], b));
    for (Instruction* result : ResultsOf(b, InlineInto(b.computation(), function, arguments))) {
      for (Instruction* part : ResultsOf(b, result)) results.push_back(part);
    }
    b.computation().set_root(results.size() == 1 ? results[0] : b.Tuple(results));
    return &b.computation();
  }

  Instruction* WithMoreOperands() {
    if (Has(op_, kCollective)) return nullptr;  // Its operands share one function.
    Instructions operands;
    for (Instruction* operand : op_.operands()) {
      for (Instruction* part : ResultsOf(b_, operand)) operands.push_back(part);
    }
    const Instructions flat =
        ResultsOf(b_, b_.Add(op_.opcode(), operands, op_.attrs, {Flattened(*op_.called[0])}));
    if (!b_.status().ok()) return nullptr;
    Instructions results;
    auto next = flat.begin();
    for (const Shape& shape : op_.shape.Leaves()) {
      Instruction* first = *next++;
      results.push_back(IsComplex(shape.type()) ? b_.Tuple({first, *next++}) : first);
    }
    return AsResultOf(op_, results, b_);
  }

  const Instruction& op_;
  const PartCombiners& combiners_;
  Builder b_;
};

absl::Status SplitComputation(Computation& computation, const PartCombiners& combiners) {
  Instructions ops = computation.PostOrder();
  std::erase_if(ops, [](const Instruction* op) { return !TouchesComplex(op); });
  for (Instruction* op : ops) {
    if (IsStructure(*op)) {
      op->shape = SplitShape(op->shape);
      continue;
    }
    const absl::StatusOr<Instruction*> value = Splitter(*op, combiners).Run();
    MESHLOOM_TRY(op->Error(value.status()));
    op->ReplaceWith(*value);
    computation.Remove(op);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> SplitComplex(Module& module, PassContext& /*context*/) {
  const auto needs_splitting = [](const Computation* each) {
    return std::ranges::any_of(each->PostOrder(), TouchesComplex);
  };
  if (std::ranges::none_of(module.PostOrder(), needs_splitting)) return false;
  MESHLOOM_TRY(DecomposeComplexOps(module));
  MESHLOOM_TRY(PairAtBoundaries(module));
  PartCombiners combiners;
  for (Computation* computation : module.PostOrder()) {
    Builder beside(*computation->root());
    combiners[computation] = CombinerOfParts(*computation, beside);
    MESHLOOM_TRY(SplitComputation(*computation, combiners));
  }
  module.RemoveUnreachableComputations();
  return true;
}

}  // namespace meshloom
