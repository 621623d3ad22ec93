#include "ir/math/expr.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/analysis/queries.h"
#include "ir/loop_building.h"

namespace meshloom::math {
namespace {

Dims BroadcastDims(const Exprs& operands) {
  Dims dims;
  for (const Expr& x : operands) {
    if (x.is_number()) continue;
    if (x.rank() > dims.size()) dims.insert(dims.begin(), x.rank() - dims.size(), 1);
    for (int64_t d = -x.rank(); d < 0; ++d) {
      if (x.dim(d) != 1) dims.end()[d] = x.dim(d);
    }
  }
  return dims;
}

// Gives the operands one type, and the sizes `dims`.
Instructions Matched(const Exprs& operands, const Dims& dims) {
  Expr widest = 0;
  for (const Expr& x : operands) {
    if (!x.is_number() && (widest.is_number() || IsComplex(x.type()))) widest = x;
  }
  Instructions values;
  for (const Expr& x : operands) {
    const Expr typed = x.is_number() ? widest.Scalar(x.number()) : x.As(widest.type());
    values.push_back(BroadcastTo(typed, dims).get());
  }
  return values;
}

Builder& BuilderOf(const Exprs& operands) {
  return std::ranges::find_if_not(operands, &Expr::is_number)->builder();
}

Exprs MakeLoop(const std::string& name, int64_t trips, const Exprs& carried, const Exprs& fixed,
               LoopBody body, bool stops_early) {
  Builder& b = carried[0].builder();
  const auto trip = [&](Builder& inside, Instruction* counter, const Instructions& state,
                        InstructionSpan constants) {
    return ValuesOf(body({inside, counter}, ExprsOf(inside, state), ExprsOf(inside, constants)));
  };
  const Instructions results = Repeat(b, name, 0, trips, ValuesOf(carried), ValuesOf(fixed), trip);
  if (stops_early && b.status().ok()) {
    Computation& condition = *results[0]->operand(0)->called[0];
    Builder test(condition, b.origin());
    condition.set_root(
        test.Binary(Opcode::kAnd, condition.root(), test.Element(condition.parameters()[0], 1)));
  }
  return ExprsOf(b, results);
}

}  // namespace

Expr Expr::Bits() const {
  return With(builder_->BitcastConvert(value_, SignedOfWidth(ByteWidth(type()))));
}

Expr Expr::Scalar(double value) const {
  return With(builder_->Constant(Literal::Scalar(type(), value)));
}

Exprs ExprsOf(Builder& b, InstructionSpan values) {
  Exprs exprs;
  for (Instruction* value : values) exprs.emplace_back(b, value);
  return exprs;
}

Instructions ValuesOf(const Exprs& exprs) {
  Instructions values;
  for (const Expr& x : exprs) values.push_back(x.get());
  return values;
}

Expr Apply(Opcode opcode, const Exprs& operands) {
  Builder& b = BuilderOf(operands);
  return {b, b.Add(opcode, Matched(operands, BroadcastDims(operands)))};
}

Expr Compare(Comparison direction, Expr a, Expr b) {
  const Instructions sides = Matched({a, b}, BroadcastDims({a, b}));
  Builder& builder = BuilderOf({a, b});
  return {builder, builder.Compare(direction, sides[0], sides[1])};
}

Expr Where(Expr condition, Expr on_true, Expr on_false) {
  const Dims dims = BroadcastDims({condition, on_true, on_false});
  const Instructions sides = Matched({on_true, on_false}, dims);
  return condition.With(
      condition.builder().Select(BroadcastTo(condition, dims).get(), sides[0], sides[1]));
}

Expr operator-(Expr x) { return Apply(Opcode::kNegate, {x}); }
Expr operator+(Expr a, Expr b) { return Apply(Opcode::kAdd, {a, b}); }
Expr operator-(Expr a, Expr b) { return Apply(Opcode::kSubtract, {a, b}); }
Expr operator*(Expr a, Expr b) { return Apply(Opcode::kMultiply, {a, b}); }
Expr operator/(Expr a, Expr b) { return Apply(Opcode::kDivide, {a, b}); }
Expr operator!(Expr x) { return Apply(Opcode::kNot, {x}); }
Expr operator&(Expr a, Expr b) { return Apply(Opcode::kAnd, {a, b}); }
Expr operator|(Expr a, Expr b) { return Apply(Opcode::kOr, {a, b}); }
Expr operator^(Expr a, Expr b) { return Apply(Opcode::kXor, {a, b}); }

Expr IsInf(Expr x) { return Abs(x) == HUGE_VAL; }

Expr CopySign(Expr magnitude, Expr sign) {
  if (magnitude.is_number()) magnitude = sign.Scalar(magnitude.number());
  return Where(sign.Bits() < 0, -magnitude, magnitude);
}

Expr Real(Expr x) { return IsComplex(x.type()) ? Apply(Opcode::kReal, {x}) : x; }
Expr Imag(Expr x) { return IsComplex(x.type()) ? Apply(Opcode::kImag, {x}) : x.Filled(0); }
Expr Conj(Expr x) { return IsComplex(x.type()) ? Apply(Opcode::kComplex, {Real(x), -Imag(x)}) : x; }

Expr SquaredAbs(Expr x) {
  return IsComplex(x.type()) ? SquaredAbs(Real(x)) + SquaredAbs(Imag(x)) : x * x;
}

Expr ToPairs(Expr z) {
  return Join({ReshapeLast(Real(z), 0, {1}), ReshapeLast(Imag(z), 0, {1})}, -1);
}

Expr FromPairs(Expr pairs) {
  const auto part = [&](int i) { return ReshapeLast(Slice(pairs, -1, i, i + 1), 1, {}); };
  return Apply(Opcode::kComplex, {part(0), part(1)});
}

double Epsilon(ElementType type) { return std::ldexp(1, -FormatOf(PartType(type)).mantissa_bits); }
double SmallestNormal(ElementType type) {
  return std::ldexp(1, 1 - FormatOf(PartType(type)).bias());
}

Expr BroadcastTo(Expr x, const Dims& dims) {
  if (x.dims() == dims || x.rank() > dims.size()) return x;
  Dims kept, places;
  for (int64_t d = -x.rank(); d < 0; ++d) {
    if (x.dim(d) == 1) continue;
    kept.push_back(x.dim(d));
    places.push_back(std::ssize(dims) + d);
  }
  return x.With(x.builder().Broadcast(Reshape(x, kept).get(), dims, places));
}

Expr Reshape(Expr x, Dims dims) { return x.With(x.builder().Reshape(x.get(), std::move(dims))); }

Expr ReshapeLast(Expr x, int64_t count, DimSpan sizes) {
  return Reshape(x, Concat(DimSpan(x.dims()).subspan(0, x.rank() - count), sizes));
}

Expr Slice(Expr x, int64_t dim, int64_t start, int64_t limit) {
  return x.With(x.builder().SliceInDim(x.get(), x.Axis(dim), start, limit));
}

Expr At(Expr x, int64_t dim, Expr index) {
  return x.With(x.builder().DynamicSliceInDim(x.get(), x.Axis(dim), index.get(), 1));
}

Expr Join(const Exprs& parts, int64_t dim) {
  return parts[0].With(parts[0].builder().Concatenate(ValuesOf(parts), parts[0].Axis(dim)));
}

Expr PadTo(Expr x, int64_t dim, int64_t size) {
  return x.With(
      x.builder().PadInDim(x.get(), x.Scalar(0).get(), x.Axis(dim), 0, size - x.dim(dim)));
}

Expr Reverse(Expr x, DimSpan dims) {
  Dims axes;
  for (const int64_t dim : dims) axes.push_back(x.Axis(dim));
  return x.With(x.builder().Reverse(x.get(), std::move(axes)));
}

Expr ReduceOver(Opcode combiner, Expr x, int64_t dim) {
  Builder& b = x.builder();
  Instruction* reduced = b.Reduce(x.get(), b.Constant(*IdentityOf(combiner, x.type())),
                                  {x.Axis(dim)}, b.Combiner(combiner, x.type()));
  return Reshape(x.With(reduced), x.shape().WithDim(x.Axis(dim), 1).dims());
}

Exprs Loop(const std::string& name, int64_t trips, const Exprs& carried, const Exprs& fixed,
           LoopBody body) {
  return MakeLoop(name, trips, carried, fixed, body, /*stops_early=*/false);
}

Exprs LoopWhile(const std::string& name, int64_t most_trips, const Exprs& carried,
                const Exprs& fixed, LoopBody body) {
  return MakeLoop(name, most_trips, carried, fixed, body, /*stops_early=*/true);
}

}  // namespace meshloom::math
