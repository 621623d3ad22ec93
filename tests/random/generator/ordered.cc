// Reductions whose combiners do not commute, scans and maps.

#include <algorithm>
#include <vector>

#include "ir/rewrite.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

constexpr ElementType kWord = ElementType::kU32;

// Maps x -> a * x + b compose associatively, and the result depends on the place of every one.
Instruction* Compose(Builder& b, InstructionSpan first, InstructionSpan then, bool twice = false) {
  Instruction* scale = b.Binary(kMultiply, first[0], then[0]);
  Instruction* shift = b.Binary(kAdd, b.Binary(kMultiply, first[1], then[0]), then[1]);
  return twice ? b.Tuple({scale, shift, scale, shift}) : b.Tuple({scale, shift});
}

// Odd scales, so that no product wraps to zero.
Instructions AffineMaps(Scope& s, const Value& x) {
  const Shape shape = x.shape().WithType(kWord);
  return {s.b.Binary(kOr, s.Indices(shape, 0, 99), s.b.FillInteger(shape, 1)), s.Cast(x, kWord).op};
}

void KeepAll(Scope& s, Instruction* op, double bound = 0) {
  for (Instruction* result : ResultsOf(s.b, op)) s.Keep({result, bound});
}

void OrderedReduction(Scope& s) {
  Value x = s.AnyOfRank(1);
  Opcode opcode = kReduce;
  Attrs attrs = DimensionsAttrs{s.draw.Choose(x.rank(), s.draw.Integer(1, x.rank()))};
  if (x.shape().element_count() > 0 && s.draw.Chance(0.4)) {
    opcode = kReduceWindow;
    attrs = WindowAttrs{s.draw.Chance(0.5)
                            ? AnyWindow(s, x.dims())
                            : RunningWindow(s, x.dims(), s.draw.Integer(0, x.rank() - 1))};
  }
  // Only reduce promises to count an initial value other than the identity once.
  const int64_t start = opcode == kReduce ? s.draw.OneOf({0, 0, 2}) : 0;
  if (s.draw.Chance(0.4)) {
    x = s.Bounded(x, kSmall);
    Instruction* init = s.b.FillInteger(Shape::Scalar(x.type()), start);
    return KeepAll(s, s.b.Add(opcode, {x.op, init}, attrs, {LastNonZero(s, x.type())}), kSmall);
  }
  Instructions operands = AffineMaps(s, x);
  for (const int64_t init : {start + 1, start}) {
    operands.push_back(s.b.FillInteger(Shape::Scalar(kWord), init));
  }
  auto [b, p] = Function(s, std::vector(4, kWord));
  b.computation().set_root(Compose(b, {p[0], p[1]}, {p[2], p[3]}));
  KeepAll(s, s.b.Add(opcode, operands, attrs, {&b.computation()}));
}

void Scan(Scope& s) {
  const Value x = s.AnyOfRank(1);
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  const ScanAttrs attrs = {{dim}, 2, s.draw.Chance(0.4), s.draw.Chance(0.6)};
  if (!attrs.associative && x.dims()[dim] > 64) return;
  const Shape slice(kWord, Pick(x.dims(), Complement(x.rank(), {dim})));
  Instructions operands = AffineMaps(s, x);
  Builder b(*s.b.computation().parent().AddComputation("step"));
  Instructions p(4);
  for (Instruction*& parameter : p) parameter = b.Parameter(slice);
  b.computation().set_root(Compose(b, {p[2], p[3]}, {p[0], p[1]}, /*twice=*/true));
  for (int i = 0; i < 2; ++i) operands.push_back(s.Shaped(slice).op);
  KeepAll(s, s.b.Add(kScan, operands, attrs, {&b.computation()}));
}

void Map(Scope& s) {
  const Value x = s.Any();
  const Value y = s.Shaped(x.shape());
  s.Keep({s.b.Add(kMap, {x.op, y.op}, DimensionsAttrs{Sequence(0, x.rank())},
                  {LastNonZero(s, x.type())}),
          std::max(x.bound, y.bound)});
}

}  // namespace

Computation* LastNonZero(Scope& s, ElementType type) {
  auto [b, p] = Function(s, {type, type});
  Instruction* is_zero = b.Compare(Comparison::kEq, p[1], b.FillInteger(p[1]->shape, 0));
  b.computation().set_root(b.Select(is_zero, p[0], p[1]));
  return &b.computation();
}

Makers OrderedMakers() { return {{7, OrderedReduction}, {3, Scan}, {1, Map}}; }

}  // namespace meshloom::random_programs
