// Ops on floats of any value.

#include <vector>

#include "tests/random/generator/scope.h"

namespace meshloom::random_programs {
namespace {

using enum Opcode;

// Narrow types most of all, because kernels compute those in f32.
Value AnyReal(Scope& s, int64_t min_rank) {
  using enum ElementType;
  const Value x = s.AnyOfRank(min_rank);
  if (x.real() && s.draw.Chance(0.7)) return x;
  const ElementType type = s.draw.OneOf({kBF16, kBF16, kF16, kF32, kF64, kF8E4M3FN, kF8E5M2});
  return {s.b.Convert(x.op, type), kUnbounded};
}

// A run of correctly rounded ops that read each other's results, as a compensated sum does.
void RealArithmetic(Scope& s) {
  if (!s.draw.real()) return;
  const Value x = AnyReal(s, 0);
  Instructions values = {x.op, s.Shaped(x.shape()).op};
  if (s.draw.Chance(0.5)) {
    values.push_back(s.b.Fill(x.shape(), s.draw.OneOf({0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 0.1})));
  }
  for (int64_t steps = s.draw.Integer(1, 5); steps > 0; --steps) {
    const Opcode opcode = s.draw.OneOf({kAdd, kAdd, kSubtract, kSubtract, kMultiply, kMultiply,
                                        kDivide, kFma, kMaximum, kMinimum, kNegate, kSqrt});
    Instructions operands(Info(opcode).arity);
    for (Instruction*& operand : operands) operand = s.draw.OneOf(values);
    operands[s.draw.Integer(0, operands.size() - 1)] = values.back();
    values.push_back(s.b.Add(opcode, operands));
  }
  s.Keep({values.back(), kUnbounded});
}

// They have no instructions, and some lack -0, infinity or zero itself.
void RareFloats(Scope& s) {
  if (!s.draw.real()) return;
  std::vector<ElementType> types;
  for (const TypeInfo& row : kTypes) {
    if (IsRareFloat8(row.type)) types.push_back(row.type);
  }
  const Value x = AnyReal(s, 0);
  const ElementType type = s.draw.OneOf(types);
  Instruction* y = s.b.Convert(x.op, type);
  const Opcode opcode = s.draw.OneOf({kAdd, kMultiply, kDivide, kMaximum, kNegate, kCeil, kAbs});
  Instructions operands(Info(opcode).arity, y);
  operands.back() = s.b.Convert(s.Shaped(x.shape()).op, type);
  s.Keep({s.b.Convert(s.b.Convert(s.b.Add(opcode, operands), s.draw.OneOf(types)), x.type()),
          kUnbounded});
}

// Backends differ in the last bits of a math function, but all its readers must see the same ones.
// So a row that has no NaN holds its own maximum.
void RowHoldsItsMaximum(Scope& s) {
  if (!s.draw.real()) return;
  const Value x = AnyReal(s, 1);
  const int64_t dim = s.draw.Integer(0, x.rank() - 1);
  const ElementType type = x.type();
  // These are NaN only for a NaN, and cannot overflow.
  Instruction* y = s.b.Unary(s.draw.OneOf({kAtan, kErf, kLogistic, kTanh}), x.op);
  y = s.b.Binary(kMultiply, y, s.b.Fill(x.shape(), 1.3));
  Instruction* largest =
      s.b.Reduce(y, s.b.Constant(Literal::Lowest(type)), {dim}, s.b.Combiner(kMaximum, type));
  Instruction* is_largest = s.b.Compare(
      Comparison::kEq, y, s.b.Broadcast(largest, x.dims(), Complement(x.rank(), {dim})));
  s.Keep({s.b.Reduce(is_largest, s.b.FillInteger(Shape::Scalar(ElementType::kPred), 0), {dim},
                     s.b.Combiner(kOr, ElementType::kPred))});
}

}  // namespace

Makers RealMakers() { return {{60, RealArithmetic}, {6, RowHoldsItsMaximum}, {6, RareFloats}}; }

}  // namespace meshloom::random_programs
