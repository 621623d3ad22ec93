// Arrays in host memory. Whatever reads them later is drawn like any other op.

#include "ir/rewrite.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

void MoveOne(Scope& s) {
  const Value x = s.Any();
  s.Keep({s.b.Unary(s.draw.Chance(0.8) ? kToHost : kToDevice, x.op), x.bound});
}

// Other ops come between the two copies.
void RoundTrip(Scope& s) {
  const Value x = s.Any();
  Instruction* away = s.b.Unary(kToHost, x.op);
  s.Grow(s.draw.Integer(0, 2));
  s.Keep({s.b.Unary(kToDevice, away), x.bound});
}

// A loop over `trips` that carries a value and a stack. `visit` gives their next values.
Instructions OverStack(Scope& s, int64_t trips, Instruction* carried, Instruction* stack,
                       auto&& visit) {
  Instruction* initial = s.b.Tuple({s.b.Index(0), carried, stack});
  Scope inner = s.Inner(*s.b.computation().parent().AddComputation("body"));
  const Instructions state = ResultsOf(inner.b, inner.b.Parameter(initial->shape));
  inner.Keep({state[1], kSmall});
  Instruction* next_stack = visit(inner, state[0], state[2]);
  inner.Grow(s.draw.Integer(1, 3));
  Instruction* next = inner.Fitted(inner.Any(), carried->shape, kSmall).op;
  Instruction* count = inner.b.Binary(kAdd, state[0], inner.b.Index(1));
  inner.b.computation().set_root(inner.b.Tuple({count, next, next_stack}));
  s.Adopt(inner);
  return ResultsOf(s.b,
                   s.b.Add(kWhile, {initial}, WhileAttrs{},
                           {CountsTo(s, initial->shape, 0, trips, 1), &inner.b.computation()}));
}

// As the gradient of a scan with an offload policy, but along any dimension, and sometimes with
// slices that keep their initial value.
void StackOnHost(Scope& s) {
  const Value x = s.Bounded(s.Any(), kSmall);
  const int64_t trips = s.draw.Integer(2, 4), dim = s.draw.Integer(0, x.rank());
  Dims slice = x.dims(), whole = x.dims();
  slice.insert(slice.begin() + dim, 1);
  whole.insert(whole.begin() + dim, trips + s.draw.Chance(0.3));
  if (s.place.depth > 0 || !s.Fits(whole)) return;
  const Instructions forward =
      OverStack(s, trips, x.op, s.b.Fill(Shape(x.type(), whole), s.draw.Integer(0, 1)),
                [&](Scope& inner, Instruction* i, Instruction* stack) {
                  Instruction* saved =
                      inner.b.Unary(kToHost, inner.Fitted(inner.Any(), x.shape(), kSmall).op);
                  return inner.b.DynamicUpdateInDim(stack, inner.b.Reshape(saved, slice), dim, i);
                });
  const Instructions backward = OverStack(
      s, whole[dim], forward[1], forward[2], [&](Scope& inner, Instruction* i, Instruction* stack) {
        Instruction* start = inner.b.Binary(kSubtract, inner.b.Index(whole[dim] - 1), i);
        Instruction* saved = inner.b.DynamicSliceInDim(stack, dim, start, 1);
        inner.Keep({inner.b.Unary(kToDevice, inner.b.Reshape(saved, x.dims())), kSmall});
        return stack;
      });
  s.Keep({backward[1], kSmall});
  if (s.draw.Chance(0.3)) s.Keep({forward[2], kSmall});
}

}  // namespace

Makers OffloadMakers() { return {{4, MoveOne}, {2, RoundTrip}, {2, StackOnHost}}; }

}  // namespace meshloom::random_programs
