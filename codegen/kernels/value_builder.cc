#include "codegen/kernels/value_builder.h"

#include <algorithm>
#include <bit>

namespace meshloom {

ValueId ValueBuilder::Add(Value value) {
  // An equal value comes after its operands.
  const auto* compute = std::get_if<ComputeOp>(&value.op);
  const ValueId first = compute != nullptr ? std::ranges::max(compute->operands) : 0;
  const auto found = std::find(values_.begin() + first, values_.end(), value);
  if (found != values_.end()) return found - values_.begin();
  exact_in_.push_back(value.type);
  ranges_.push_back(RangeOf(value, ranges_));
  values_.push_back(std::move(value));
  return values_.size() - 1;
}

ValueId ValueBuilder::Holding(ValueId id, ElementType stored) {
  if (stored != TypeOf(id)) exact_in_[id] = stored;
  return id;
}

bool ValueBuilder::Holds(ValueId id, ElementType stored) const {
  const auto* constant = std::get_if<ConstantOp>(&values_[id].op);
  if (constant == nullptr || TypeOf(id) != ElementType::kF32) return exact_in_[id] == stored;
  const auto value = std::bit_cast<float>(static_cast<uint32_t>(constant->bits));
  return Literal::Scalar(stored, value).GetDouble(0) == value;
}

ValueId ValueBuilder::Constant(const Literal& scalar) {
  const ElementType stored = scalar.shape().type();
  const ElementType type = ComputeType(stored);
  if (type == stored) return Add({type, ConstantOp{scalar.GetBits(0)}});
  return Holding(
      IsFloat(type) ? Float(type, scalar.GetDouble(0)) : Integer(type, scalar.GetInteger(0)),
      stored);
}

ValueId ValueBuilder::Argument(int index, ElementType stored) {
  return Holding(Add({ComputeType(stored), ArgumentOp{index}}), stored);
}

ValueId ValueBuilder::Load(IndexMap from, ElementType stored) {
  const ValueId id = Add({ComputeType(stored), LoadOp{std::move(from)}});
  ranges_[id] = RangeOf(stored);
  return Holding(id, stored);
}

ValueId ValueBuilder::Float(ElementType type, double value) {
  return Constant(Literal::Scalar(type, value));
}

ValueId ValueBuilder::Integer(ElementType type, int64_t value) {
  return Constant(Literal::IntegerScalar(type, value));
}

ValueId ValueBuilder::Unary(Opcode opcode, ValueId x) {
  return Add({TypeOf(x), ComputeOp{opcode, {x}}});
}

ValueId ValueBuilder::Binary(Opcode opcode, ValueId a, ValueId b) {
  return Add({TypeOf(a), ComputeOp{opcode, {a, b}}});
}

ValueId ValueBuilder::WithInteger(Opcode opcode, ValueId a, int64_t b) {
  return Binary(opcode, a, Integer(TypeOf(a), b));
}

ValueId ValueBuilder::Compare(Comparison direction, ValueId a, ValueId b) {
  return Add({ElementType::kPred, ComputeOp{Opcode::kCompare, {a, b}, direction}});
}

ValueId ValueBuilder::Select(ValueId condition, ValueId on_true, ValueId on_false) {
  const ValueId id =
      Add({TypeOf(on_true), ComputeOp{Opcode::kSelect, {condition, on_true, on_false}}});
  return exact_in_[on_true] == exact_in_[on_false] ? Holding(id, exact_in_[on_true]) : id;
}

ValueId ValueBuilder::Clamp(ValueId x, int64_t low, int64_t high) {
  if (IsSigned(TypeOf(x))) x = WithInteger(Opcode::kMaximum, x, low);
  return WithInteger(Opcode::kMinimum, x, high);
}

ValueId ValueBuilder::Convert(ValueId x, ElementType type) {
  return TypeOf(x) == type ? x : Add({type, ComputeOp{Opcode::kConvert, {x}}});
}

ValueId ValueBuilder::Bitcast(ValueId x, ElementType type) {
  return TypeOf(x) == type ? x : Add({type, ComputeOp{Opcode::kBitcastConvert, {x}}});
}

ValueId ValueBuilder::Narrow(NarrowOp::Mode mode, ValueId x, ElementType narrow) {
  if (mode == NarrowOp::Mode::kEncode) return Add({ElementType::kU32, NarrowOp{mode, narrow, x}});
  return Holding(Add({ElementType::kF32, NarrowOp{mode, narrow, x}}), narrow);
}

ValueId ValueBuilder::AsStored(ValueId x, ElementType stored) {
  if (stored == TypeOf(x) || exact_in_[x] == stored) return x;
  if (IsFloat(stored)) return Narrow(NarrowOp::Mode::kRound, x, stored);
  if (IsWithin(x, *RangeOf(stored))) return x;
  const int bits = 8 * ByteWidth(stored);
  if (IsUnsigned(stored)) return Holding(WithInteger(Opcode::kAnd, x, (1 << bits) - 1), stored);
  const ValueId raised = WithInteger(Opcode::kShiftLeft, x, 32 - bits);
  return Holding(WithInteger(Opcode::kShiftRightArithmetic, raised, 32 - bits), stored);
}

ValueId ValueBuilder::ForStore(ValueId x, ElementType stored) const {
  const auto* narrow = std::get_if<NarrowOp>(&values_[x].op);
  const bool rounds_twice =
      narrow != nullptr && narrow->mode == NarrowOp::Mode::kRound && narrow->narrow == stored;
  return rounds_twice ? narrow->operand : x;
}

}  // namespace meshloom
