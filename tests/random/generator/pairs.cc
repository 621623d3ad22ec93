// Reductions over all pairs of points, of a function of a short inner reduction.

#include <utility>

#include "ir/analysis/queries.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

Instruction* ReducedBy(Scope& s, Opcode opcode, Instruction* x, Dims dims) {
  Instruction* init = s.draw.Chance(0.7) ? s.b.Constant(*IdentityOf(opcode, x->type()))
                                         : s.b.FillInteger(Shape::Scalar(x->type()), 1);
  return s.b.Reduce(x, init, std::move(dims), s.b.Combiner(opcode, x->type()));
}

// Large enough to be streamed, so it is rare. Its integers wrap alike in any order.
void SumOverPairs(Scope& s) {
  if (s.place.depth > 0 || !s.draw.Chance(0.5)) return;
  const Dims order = s.draw.Permutation(3);
  const int64_t rows = order[0], columns = order[1], coordinates = order[2];
  Dims sizes(3);
  sizes[rows] = s.draw.Integer(128, 132);
  sizes[columns] = s.draw.Integer(128, 132);
  sizes[coordinates] = s.draw.Integer(2, 3);
  const auto points = [&](int64_t along) {
    const Dims dims = {along, coordinates};
    return s.b.Broadcast(s.Shaped(Shape(ElementType::kS32, Pick(sizes, dims))).op, sizes, dims);
  };
  const auto combiner = [&] { return s.draw.OneOf({kAdd, kAdd, kMaximum, kXor}); };
  Instruction* offsets = s.b.Binary(kSubtract, points(rows), points(columns));
  Instruction* distances =
      ReducedBy(s, combiner(), s.b.Binary(kMultiply, offsets, offsets), {coordinates});
  if (s.draw.Chance(0.3)) {
    const int64_t dim = s.draw.Integer(0, 1);
    Instruction* nearest = ReducedBy(s, kMinimum, distances, {dim});
    distances =
        s.b.Binary(kSubtract, distances, s.b.Broadcast(nearest, distances->dims(), {1 - dim}));
  }
  if (s.draw.Chance(0.3)) s.Keep({ReducedBy(s, combiner(), distances, {s.draw.Integer(0, 1)})});
  Instruction* forces = s.b.Binary(
      kMultiply, s.b.Binary(kAdd, offsets, s.b.Iota(offsets->shape, s.draw.Integer(0, 2))),
      s.b.Broadcast(distances, sizes, Complement(3, {coordinates})));
  for (int64_t i = s.draw.Integer(1, 2); i > 0; --i) {
    const Dims kept = s.draw.OneOf<Dims>({{}, {rows}, {coordinates}, {columns, coordinates}});
    s.Keep({ReducedBy(s, combiner(), forces, Complement(3, kept))});
  }
}

}  // namespace

Makers PairMakers() { return {{1, SumOverPairs}}; }

}  // namespace meshloom::random_programs
