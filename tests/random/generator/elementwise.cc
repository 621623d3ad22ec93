#include <algorithm>
#include <cmath>
#include <vector>

#include "ir/evaluator/scalar_op.h"
#include "ir/ops/op_table.h"
#include "ir/values/narrow_float.h"
#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

Value AnyFloat(Scope& s) {
  const Value x = s.Any();
  return IsFloat(x.type()) && !IsFloat8(x.type()) ? x : s.Cast(x, ElementType::kF32);
}

void IntegerOp(Scope& s) {
  Value x = s.Any();
  if (IsFloat(x.type())) x = s.Cast(x, s.draw.IndexType());
  const Opcode opcode = AnyOp(s.draw, x.type(), [](const OpInfo&) { return true; });
  Instructions operands = {x.op};
  if (Info(opcode).arity == 2) operands.push_back(s.Shaped(x.shape()).op);
  s.Keep({s.b.Add(opcode, operands)});
}

void Arithmetic(Scope& s) {
  const Opcode opcode =
      s.draw.OneOf({kAdd, kAdd, kMultiply, kMultiply, kSubtract, kMaximum, kMinimum});
  Value x = s.Any();
  if (x.type() == ElementType::kPred) x = s.Cast(x, ElementType::kF32);
  const double limit = ExactLimit(x.type());
  const double bound = opcode == kMultiply ? std::sqrt(limit) : limit / 2;
  x = s.Bounded(x, bound);
  // Often the other operand is a row or a column, as a bias or a scale is.
  const Dims dims = s.draw.Chance(0.3) ? s.draw.Subset(x.rank()) : Sequence(0, x.rank());
  const Value y = s.Shaped(x.shape().WithDims(Pick(x.dims(), dims)), bound);
  Instructions operands = {x.op, s.b.Broadcast(y.op, x.dims(), dims)};
  if (s.draw.Chance(0.3)) std::swap(operands[0], operands[1]);
  s.Keep({s.b.Add(opcode, operands), opcode == kMultiply ? x.bound * y.bound : x.bound + y.bound});
}

// Rounding and the other cheap ops on floats, given quarters so that there are ties.
void CheapFloatOp(Scope& s) {
  const Value x = AnyFloat(s);
  const Opcode opcode = AnyOp(s.draw, x.type(), [](const OpInfo& info) {
    return info.arity == 1 && !Has(info.opcode, kExpensive) && info.opcode != kSqrt;
  });
  Instruction* four = s.b.Fill(x.shape(), 4);
  Instruction* y = s.b.Unary(opcode, s.b.Binary(kDivide, x.op, four));
  const bool rounds = opcode != kAbs && opcode != kNegate && opcode != kCopy;
  s.Keep({rounds ? y : s.b.Binary(kMultiply, y, four), x.bound + 1});
}

// floor(f(x) * scale + phase) is the same on every backend, if f is given so few values that a
// phase can be found which keeps all of them clear of a step.
void MathFunction(Scope& s) {
  const Value x = s.Bounded(AnyFloat(s), 3);
  const Opcode opcode = AnyOp(s.draw, x.type(), [](const OpInfo& info) {
    return Has(info.opcode, kExpensive) || info.opcode == kSqrt;
  });
  const auto affine = [&](Value value, double scale, double offset) {
    Instruction* scaled = s.b.Binary(kMultiply, value.op, s.b.Fill(value.shape(), scale));
    return s.b.Binary(kAdd, scaled, s.b.Fill(value.shape(), offset));
  };
  const bool positive = opcode == kAcosh || opcode == kLog || opcode == kLog2 || opcode == kPower ||
                        opcode == kRsqrt || opcode == kSqrt;
  const double offset = positive ? 2 : 0;
  Instructions operands = {affine({x.op}, 0.25, offset)};
  if (Info(opcode).arity == 2) operands.push_back(affine(s.Shaped(x.shape(), 1), 0.5, 1));
  Instruction* y = s.b.Add(opcode, operands);

  const double error = std::ldexp(1, 1 - std::min(FormatOf(x.type()).mantissa_bits, 18));
  const double scale = std::ceil(0.01 / error);
  const double phase = s.draw.Integer(1, 63) / 64.0;
  const evaluator::ScalarOp function(*y);
  for (int i = -3; i <= 3; ++i) {
    for (double second : {0.5, 1.0, 1.5}) {
      const double exact = AsDouble(function.Apply(AsWord(i * 0.25 + offset), AsWord(second), 0));
      const double margin = scale * error * std::max(std::abs(exact), 1.0);
      if (std::abs(std::remainder(exact * scale + phase, 1)) <= margin) return;
    }
  }
  s.Keep({s.b.Unary(kFloor, affine({s.b.Convert(y, ElementType::kF32)}, scale, phase)),
          5 * scale + 1});
}

void CompareAndSelect(Scope& s) {
  Value x = s.Any();
  Value y = s.Shaped(x.shape());
  CompareAttrs attrs = {.direction = static_cast<Comparison>(s.draw.Integer(0, 5))};
  if (IsFloat(x.type()) && s.draw.Chance(0.2)) {
    attrs.order = s.draw.OneOf({FloatOrder::kTotal, FloatOrder::kWeak});
    x = s.Settled(x);
    y = s.Settled(y);
  }
  Instruction* condition = s.b.Add(kCompare, {x.op, y.op}, attrs);
  if (s.draw.Chance(0.25)) return s.Keep({condition});
  const Value other = s.Shaped(x.shape());
  s.Keep({s.b.Select(condition, x.op, other.op), std::max(x.bound, other.bound)});
}

void Clamp(Scope& s) {
  const Value x = s.Any();
  const Shape shape = s.draw.Chance(0.5) ? x.shape() : Shape::Scalar(x.type());
  const Value low = s.Shaped(shape);
  const Value high = s.Shaped(shape);
  s.Keep({s.b.Add(kClamp, {low.op, x.op, high.op}), std::max({low.bound, x.bound, high.bound})});
}

// Division by zero makes infinities and NaN, which is-finite must see.
void Finiteness(Scope& s) {
  const Value x = s.Bounded(AnyFloat(s), kSmall);
  s.Keep({s.b.Unary(kIsFinite, s.b.Binary(kDivide, x.op, s.Shaped(x.shape(), 2).op))});
}

void Convert(Scope& s) {
  const Value x = s.Any();
  s.Keep(s.Cast(x, s.draw.Type()));
}

void ReducePrecision(Scope& s) {
  Value x = AnyFloat(s);
  if (!x.real()) x = s.Bounded(x, 200);
  const ReducePrecisionAttrs attrs = {s.draw.Integer(5, 8), s.draw.Integer(1, 4)};
  s.Keep({s.b.Add(kReducePrecision, {x.op}, attrs), 1.5 * x.bound});
}

void Bitcast(Scope& s) {
  const Value x = s.Any();
  if (x.type() == ElementType::kPred) return;
  const int width = BitWidth(x.type());
  Instruction* bits = s.BitsOf(x);
  if (width >= 8 && s.draw.Chance(0.5)) {
    const bool to_nibbles = width == 8 || s.draw.Chance(0.1);
    const ElementType part = to_nibbles ? ElementType::kU4 : UnsignedOfWidth(width / 16);
    return s.Keep({s.b.BitcastConvert(bits, part)});
  }
  if (width < 64 && x.rank() > 0 && x.dims().back() == 2) {
    return s.Keep({s.b.BitcastConvert(bits, UnsignedOfWidth(width / 4))});
  }
  s.Keep({bits});
}

void Leaf(Scope& s) {
  const Dims sizes = s.AnyOfRank(1).dims();
  const ElementType type = s.draw.Type();
  const Shape shape(type == ElementType::kPred ? ElementType::kS32 : type, sizes);
  const int64_t dim = s.draw.Integer(0, shape.rank() - 1);
  if (shape.element_count() <= 64 && s.draw.Chance(0.5)) {
    s.Keep({s.b.Constant(IntegerLiteral(shape, -4, 4, s.draw)), 4});
  } else if (shape.dim(dim) <= ExactLimit(type)) {
    s.Keep({s.b.Iota(shape, dim), static_cast<double>(shape.dim(dim))});
  }
}

void RandomBits(Scope& s) {
  const RngAttrs attrs = {static_cast<RngAlgorithm>(s.draw.Integer(0, 2))};
  const Shape state(ElementType::kU64, {attrs.algorithm == RngAlgorithm::kPhilox ? 3 : 2});
  const ElementType type = UnsignedOfWidth(s.draw.OneOf({1, 2, 4, 4, 8}));
  const Shape shape = Shape::Tuple({state, s.Any().shape().WithType(type)});
  Instruction* pair = s.b.Add(kRngBitGenerator, shape, {s.Shaped(state).op}, attrs);
  s.Keep({s.b.Element(pair, 0)});
  s.Keep({s.b.Element(pair, 1)});
}

}  // namespace

Makers ElementwiseMakers() {
  return {{8, IntegerOp},        {20, Arithmetic}, {3, CheapFloatOp}, {8, MathFunction},
          {6, CompareAndSelect}, {2, Clamp},       {1, Finiteness},   {5, Convert},
          {1, ReducePrecision},  {2, Bitcast},     {3, Leaf},         {1, RandomBits}};
}

}  // namespace meshloom::random_programs
