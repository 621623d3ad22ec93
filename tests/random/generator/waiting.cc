// Values that wait for a later reader, as a gradient's do, and large arrays made row by row.

#include <algorithm>
#include <vector>

#include "ir/loop_building.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

double WaitingBound(const Scope& s) { return s.draw.real() ? kUnbounded : kSmall; }

// Some of the values that `s` gains from a few ops.
std::vector<Value> Residuals(Scope& s) {
  const size_t first = s.values().size() - 1;
  s.Grow(s.draw.Integer(2, 5));
  std::vector<Value> residuals;
  for (size_t i = first; i < s.values().size(); ++i) {
    if (i == first || s.draw.Chance(0.6)) residuals.push_back(s.values()[i]);
  }
  return residuals;
}

// A value like `carried` that depends on it and on `other`.
Value Mixed(Scope& s, const Value& carried, const Value& other) {
  const Value a = s.Bounded(carried, kSmall), b = s.Fitted(other, carried.shape(), kSmall);
  const Opcode mix = a.type() == ElementType::kPred ? kXor : kAdd;
  return s.Bounded({s.b.Binary(mix, a.op, b.op), 2 * kSmall}, kSmall);
}

void LayersAndBack(Scope& s) {
  if (s.place.depth > 0) return;
  std::vector<Value> waiting;
  Scope layers(s.b.computation(), s.draw, s.place);
  ++layers.place.depth;
  layers.Keep(s.Any());
  for (int64_t count = s.draw.Integer(2, 4); count > 0; --count) {
    for (const Value& value : Residuals(layers)) waiting.push_back(value);
  }
  s.Adopt(layers);
  Value carried = layers.values().back();
  for (; !waiting.empty(); waiting.pop_back()) carried = Mixed(s, carried, waiting.back());
  s.Keep(carried);
}

// The first loop stacks some of what each trip makes, and the second reads the stacks.
void ScanAndBack(Scope& s) {
  if (s.place.depth >= 2) return;
  const int64_t trips = s.draw.Integer(2, 4);
  const double bound = WaitingBound(s);
  const auto position = [&](Builder& b, Instruction* counter) {
    return s.draw.Chance(0.5) ? counter : b.Binary(kSubtract, b.Index(trips - 1), counter);
  };
  const Value start = s.Bounded(s.Any(), bound), fixed = s.Any();
  std::vector<Value> stacked;
  Instruction* counter_in_body = nullptr;
  Instruction* last =
      Repeat(s.b, "forward", 0, trips, {start.op}, {fixed.op},
             [&](Builder& b, Instruction* counter, Instructions carried, InstructionSpan others) {
               Scope inner = s.Inner(b.computation());
               inner.Keep({counter});
               inner.Keep({others[0], fixed.bound});
               inner.Keep({carried[0], bound});
               stacked = Residuals(inner);
               carried[0] = inner.Fitted(inner.Any(), start.shape(), bound).op;
               counter_in_body = counter;
               s.Adopt(inner);
               return carried;
             })[0];
  if (!s.status().ok()) return;

  Instruction& loop = *last->operand(0);
  Builder inside(*counter_in_body);
  Instruction* written = position(inside, counter_in_body);
  Instructions stacks;
  for (const Value& value : stacked) {
    const int64_t index = loop.shape.elements().size();
    Instruction* stack =
        AddLoopState(loop, s.b.Fill(value.shape().WithDims(Concat({trips}, value.dims())), 0));
    Instruction* slice = inside.Reshape(value.op, Concat({1}, value.dims()));
    loop.called[1]->root()->SetOperand(index, inside.DynamicUpdateInDim(stack, slice, 0, written));
    stacks.push_back(s.b.Element(&loop, index));
  }
  if (s.draw.Chance(0.2)) s.Keep({stacks.back(), stacked.back().bound});

  Instruction* back = Repeat(
      s.b, "backward", 0, trips, {s.Bounded({last, bound}, kSmall).op}, stacks,
      [&](Builder& b, Instruction* counter, Instructions carried, InstructionSpan all) {
        Scope inner = s.Inner(b.computation());
        Instruction* read = position(inner.b, counter);
        Value sum = {carried[0], kSmall};
        for (size_t i = 0; i < all.size(); ++i) {
          Instruction* slice = inner.b.DynamicSliceInDim(all[i], 0, read, 1);
          sum = Mixed(inner, sum, {inner.b.Reshape(slice, stacked[i].dims()), stacked[i].bound});
        }
        s.Adopt(inner);
        return Instructions{sum.op};
      })[0];
  s.Keep({back, kSmall});
}

// Logits and their gradient in outline: widened by a dot, edited row by row, and summed both ways.
void WideRows(Scope& s) {
  constexpr ElementType kType = ElementType::kF32;
  Builder& b = s.b;
  const int64_t batch = s.draw.Integer(1, 3), rows = s.draw.Integer(2, 24),
                depth = s.draw.Integer(1, 4), width = s.draw.Integer(16, 40);
  const bool flat = s.draw.Chance(0.4);
  const Dims outer = flat ? Dims{batch * rows} : Dims{batch, rows};
  const int64_t last = outer.size();
  Instruction* x = s.Fitted(s.Any(), Shape(kType, Concat(outer, {depth})), 2).op;
  Instruction* w = s.Shaped(Shape(kType, {depth, width}), 2).op;
  const auto placed = [&](Instruction* value) {
    return s.draw.Chance(0.3) ? s.Constrain(value, s.AnyLayout(value->shape)) : value;
  };
  Instruction* wide =
      placed(b.Dot(x, w, {.lhs_contracting = {last}, .rhs_contracting = {0}}, kType));
  const Dims whole = wide->dims();
  wide = b.Reshape(wide, {batch, rows, width});
  const int64_t trimmed = s.draw.Chance(0.3) ? 1 : 0;
  wide = b.SliceInDim(wide, 1, 0, rows - trimmed);
  const auto reduced = [&](Opcode combiner, Dims dims) {
    return b.Reduce(wide, b.Fill(Shape::Scalar(kType), s.draw.Integer(0, 1)), std::move(dims),
                    b.Combiner(combiner, kType));
  };
  wide = b.Binary(kSubtract, wide, b.Broadcast(reduced(kMaximum, {2}), wide->dims(), {0, 1}));
  if (s.draw.Chance(0.5)) wide = b.Binary(kAdd, wide, b.Iota(wide->shape, s.draw.Integer(0, 2)));
  constexpr double kWideBound = 80;
  const double most = kWideBound * wide->shape.element_count();
  s.Keep({reduced(s.draw.OneOf({kAdd, kMaximum}), s.draw.Subset(3, 0.7)), most + 1});
  wide = b.Reshape(b.PadInDim(wide, b.Fill(Shape::Scalar(kType), 0), 1, 0, trimmed), whole);
  const Dims summed = Sequence(0, last);
  s.Keep({b.Dot(x, wide, {.lhs_contracting = summed, .rhs_contracting = summed}, kType), 2 * most});
  s.Keep({b.Dot(wide, w, {.lhs_contracting = {last}, .rhs_contracting = {1}}, kType),
          2 * kWideBound * width});
}

}  // namespace

Makers WaitingMakers() { return {{3, LayersAndBack}, {4, ScanAndBack}, {3, WideRows}}; }

}  // namespace meshloom::random_programs
