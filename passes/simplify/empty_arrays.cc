// Arrays with no elements. Once these rules have run, only broadcasts make them and only
// structural ops read them, so later passes rarely meet one.

#include <algorithm>

#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

bool IsEmpty(const Shape& shape) { return shape.is_array() && shape.element_count() == 0; }
bool IsEmptyValue(const Instruction* value) { return IsEmpty(value->shape); }

// An empty result needs no operands.
Instruction* EmptyResult(const Instruction& op, Builder& b) {
  if (op.shape.is_array() && !IsEmpty(op.shape)) return nullptr;
  const std::vector<Shape> leaves = op.shape.Leaves();
  if (leaves.empty() || !std::ranges::all_of(leaves, IsEmpty)) return nullptr;
  if (op.is(kCopy) && op.shape.is_tuple()) return nullptr;
  if (op.is(kBroadcast) && op.operand(0)->is(kConstant) && op.operand(0)->dims().empty()) {
    return nullptr;
  }
  Instructions zeros;
  for (const Shape& leaf : leaves) zeros.push_back(b.FillInteger(leaf, 0));
  return AsResultOf(op, zeros, b);
}

Instruction* EmptyContraction(const Instruction& op, Builder& b) {
  return std::ranges::any_of(op.operands(), IsEmptyValue) ? b.FillInteger(op.shape, 0) : nullptr;
}

// With nothing to read, each result is the scalar that comes last: an initial value or a fill.
Instruction* OnlyFill(const Instruction& op, Builder& b) {
  if (std::ranges::none_of(op.operands(), IsEmptyValue)) return nullptr;
  const std::vector<Shape> leaves = op.shape.Leaves();
  Instructions fills;
  for (Instruction* scalar : InstructionSpan(op.operands()).last(leaves.size())) {
    fills.push_back(b.Broadcast(scalar, leaves[0].dims()));
  }
  return AsResultOf(op, fills, b);
}

Instruction* EmptyUpdate(const Instruction& op, Builder& /*b*/) {
  return IsEmptyValue(op.operand(1)) ? op.operand(0) : nullptr;
}

Instruction* EmptyScatter(const Instruction& op, Builder& b) {
  if (!IsEmptyValue(op.operands().back())) return nullptr;
  return AsResultOf(op, InstructionSpan(op.operands()).first(op.operands().size() / 2), b);
}

Instruction* EmptyGatherSource(const Instruction& op, Builder& b) {
  return IsEmptyValue(op.operand(0)) ? b.FillInteger(op.shape, 0) : nullptr;
}

Instruction* EmptyParts(const Instruction& op, Builder& b) {
  Instructions parts = op.operands();
  return std::erase_if(parts, IsEmptyValue) > 0 ? b.Concatenate(parts, DimensionsOf(op)[0])
                                                : nullptr;
}

}  // namespace

Rules EmptyArrayRules() {
  const std::vector<Opcode> others = {kBitcastConvert,   kConstant,     kCumulative,   kIota,
                                      kReduce,           kReduceWindow, kScatter,      kSort,
                                      kSelectAndScatter, kTopK,         kUninitialized};
  return {
      {OpsWith(OpTrait(kElementwise | kMovesData | kCollective | kContraction), others),
       EmptyResult},
      {OpsWith(kContraction), EmptyContraction},
      {{kPad, kReduce, kReduceWindow, kSelectAndScatter, kWindows}, OnlyFill},
      {{kDynamicUpdateSlice}, EmptyUpdate},
      {{kScatter}, EmptyScatter},
      {{kGather}, EmptyGatherSource},
      {{kConcatenate}, EmptyParts},
  };
}

}  // namespace meshloom::simplify
