#include "passes/attention/score_bounds.h"

#include <cmath>

#include "ir/analysis/score_masks.h"

namespace meshloom::attention {
namespace {

// Only a guess: the kernel checks it against each row's maximum.
constexpr double kMaskedBelow = -1000;
// f32 holds every integer of a smaller magnitude.
constexpr double kExactIntegers = 1 << 24;

ElementType BoundType(ElementType type) {
  return IsInteger(type) || IsFloat8(type) ? ElementType::kF32 : type;
}

}  // namespace

ScoreBounds::ScoreBounds(Builder& b, const Attention& attention, Dims blocks, Given given)
    : b_(b),
      attention_(attention),
      blocks_(std::move(blocks)),
      given_(given),
      known_(attention.function->id_bound()) {}

Bounds ScoreBounds::Of(const Instruction& scalar) {
  if (known_[scalar.id()].low == nullptr) known_[scalar.id()] = Infer(scalar);
  return known_[scalar.id()];
}

Instruction* ScoreBounds::IsEmpty() {
  const Instructions& results = attention_.function->root()->operands();
  if (attention_.softmax) {
    return Holds(Of(*results[0]).high, Comparison::kLt, kMaskedBelow / attention_.softmax->slope);
  }
  Instruction* empty = IsZero(Of(*results[0]));
  for (const Instruction* weight : InstructionSpan(results).subspan(1)) {
    empty = b_.Binary(Opcode::kAnd, empty, IsZero(Of(*weight)));
  }
  return empty;
}

Instruction* ScoreBounds::IsAlways(const Instruction& condition, bool value) {
  return value ? Of(condition).low : b_.Unary(Opcode::kNot, Of(condition).high);
}

Instruction* ScoreBounds::Holds(Instruction* x, Comparison direction, double number) {
  return b_.Compare(direction, x, b_.Fill(x->shape, number));
}

Instruction* ScoreBounds::IsZero(Bounds x) {
  return b_.Binary(Opcode::kAnd, Holds(x.low, Comparison::kEq, 0),
                   Holds(x.high, Comparison::kEq, 0));
}

Bounds ScoreBounds::Either(Instruction* condition, Bounds on_true, Bounds on_false) {
  return {b_.Select(condition, on_true.low, on_false.low),
          b_.Select(condition, on_true.high, on_false.high)};
}

Bounds ScoreBounds::Anything(ElementType type) {
  const auto fill = [&](Literal value) {
    return b_.Broadcast(b_.Constant(std::move(value)), blocks_);
  };
  return {fill(Literal::Lowest(BoundType(type))), fill(Literal::Highest(BoundType(type)))};
}

// From the type of the values to that of their bounds, which round outwards.
Bounds ScoreBounds::Entered(Bounds bounds) {
  const ElementType type = bounds.low->type();
  bounds = {b_.Convert(bounds.low, BoundType(type)), b_.Convert(bounds.high, BoundType(type))};
  if (!IsInteger(type)) return bounds;
  const auto outwards = [&](Instruction* x, double way) {
    constexpr double kTwoUnits = 0x1p-22;
    Instruction* size = b_.Unary(Opcode::kAbs, x);
    Instruction* step = b_.Binary(Opcode::kMultiply, size, b_.Fill(x->shape, way * kTwoUnits));
    return b_.Select(Holds(size, Comparison::kLt, kExactIntegers), x,
                     b_.Binary(Opcode::kAdd, x, step));
  };
  return {outwards(bounds.low, -1), outwards(bounds.high, 1)};
}

Bounds ScoreBounds::Unwrapped(Bounds x, ElementType type) {
  if (!IsInteger(type)) return x;
  const double least = std::max(Literal::Lowest(type).GetDouble(0), 1 - kExactIntegers);
  const double most = std::min(Literal::Highest(type).GetDouble(0), kExactIntegers - 1);
  return Either(b_.Binary(Opcode::kAnd, Holds(x.low, Comparison::kGe, least),
                          Holds(x.high, Comparison::kLe, most)),
                x, Anything(type));
}

Bounds ScoreBounds::Infer(const Instruction& op) {
  if (op.is(Opcode::kParameter)) {
    const std::optional<Bounds> given = given_(op.as<ParameterAttrs>().number);
    return given ? Entered(*given) : Anything(op.type());
  }
  if (!PassesBounds(op)) return Anything(op.type());
  switch (op.opcode()) {
    case Opcode::kConstant: {
      Instruction* value = b_.Broadcast(b_.Constant(*op.as<ConstantAttrs>().value), blocks_);
      return Entered({value, value});
    }
    case Opcode::kCompare:
      return Compared(op.as<CompareAttrs>().direction, Of(*op.operand(0)), Of(*op.operand(1)));
    case Opcode::kConvert:
      return Converted(op);
    case Opcode::kSelect:
      return Selected(op);
    default:
      return Unwrapped(Arithmetic(op), op.type());
  }
}

Bounds ScoreBounds::Compared(Comparison direction, Bounds x, Bounds y) {
  using enum Comparison;
  const auto is = [&](Instruction* a, Comparison order, Instruction* b) {
    return b_.Compare(order, a, b);
  };
  Instruction *always = nullptr, *never = nullptr;
  if (direction == kGt || direction == kGe) std::swap(x, y);
  if (direction == kEq || direction == kNe) {
    always = b_.Binary(Opcode::kAnd, is(x.high, kLe, y.low), is(y.high, kLe, x.low));
    never = b_.Binary(Opcode::kOr, is(x.high, kLt, y.low), is(y.high, kLt, x.low));
    if (direction == kNe) std::swap(always, never);
  } else {
    const bool is_strict = direction == kLt || direction == kGt;
    always = is(x.high, is_strict ? kLt : kLe, y.low);
    never = is(y.high, is_strict ? kLe : kLt, x.low);
  }
  return {always, b_.Unary(Opcode::kNot, never)};
}

Bounds ScoreBounds::Converted(const Instruction& convert) {
  const Bounds x = Of(*convert.operand(0));
  if (convert.type() == ElementType::kPred) {
    Instruction* zero = b_.Fill(x.low->shape, 0);
    return x.low->type() == ElementType::kPred ? x : Compared(Comparison::kNe, x, {zero, zero});
  }
  const ElementType type = BoundType(convert.type());
  return Unwrapped({b_.Convert(x.low, type), b_.Convert(x.high, type)}, convert.type());
}

Bounds ScoreBounds::Selected(const Instruction& select) {
  const Bounds condition = Of(*select.operand(0));
  const Bounds on_true = Of(*select.operand(1)), on_false = Of(*select.operand(2));
  const Bounds both = {b_.Binary(Opcode::kMinimum, on_true.low, on_false.low),
                       b_.Binary(Opcode::kMaximum, on_true.high, on_false.high)};
  return Either(condition.low, on_true, Either(condition.high, both, on_false));
}

Bounds ScoreBounds::Corners(Opcode opcode, Bounds x, Bounds y) {
  Bounds all;
  for (Instruction* left : {x.low, x.high}) {
    for (Instruction* right : {y.low, y.high}) {
      Instruction* corner = b_.Binary(opcode, left, right);
      all = all.low == nullptr ? Bounds{corner, corner}
                               : Bounds{b_.Binary(Opcode::kMinimum, all.low, corner),
                                        b_.Binary(Opcode::kMaximum, all.high, corner)};
    }
  }
  return all;
}

// Rounding never changes the order of two results, so the bounds of floats are exact.
Bounds ScoreBounds::Arithmetic(const Instruction& op) {
  const Opcode opcode = op.opcode();
  const Bounds x = Of(*op.operands().front()), y = Of(*op.operands().back());
  switch (opcode) {
    case Opcode::kNegate:
    case Opcode::kNot:
      return {b_.Unary(opcode, x.high), b_.Unary(opcode, x.low)};
    case Opcode::kAbs: {
      const Bounds negated = {b_.Unary(Opcode::kNegate, x.high), b_.Unary(Opcode::kNegate, x.low)};
      Instruction* gap = b_.Binary(Opcode::kMaximum, x.low, negated.low);
      return {b_.Binary(Opcode::kMaximum, gap, b_.Fill(gap->shape, 0)),
              b_.Binary(Opcode::kMaximum, x.high, negated.high)};
    }
    case Opcode::kSubtract:
      return {b_.Binary(opcode, x.low, y.high), b_.Binary(opcode, x.high, y.low)};
    case Opcode::kMultiply: {
      Instruction* zero = b_.Fill(x.low->shape, 0);
      return Either(b_.Binary(Opcode::kOr, IsZero(x), IsZero(y)), {zero, zero},
                    Corners(opcode, x, y));
    }
    case Opcode::kDivide:
      return Either(Holds(y.low, Comparison::kGt, 0), Corners(opcode, x, y), Anything(op.type()));
    default:  // The others rise with each operand.
      if (op.operands().size() == 1) return {b_.Unary(opcode, x.low), b_.Unary(opcode, x.high)};
      return {b_.Binary(opcode, x.low, y.low), b_.Binary(opcode, x.high, y.high)};
  }
}

}  // namespace meshloom::attention
