#pragma once

#include <functional>

#include "codegen/kernels/index.h"
#include "ir/graph.h"

namespace meshloom {

// Emits the ops that only choose elements, and iota. They cost index arithmetic and nothing else.
class MovementEmitter {
 public:
  using EmitOperand = std::function<ValueId(const Instruction&, const Index&)>;

  MovementEmitter(ValueBuilder& values, IndexMath& math, EmitOperand emit)
      : values_(values), math_(math), emit_(std::move(emit)) {}

  ValueId Emit(const Instruction& op, const Index& at);

  // Where element `at` of the window of a dynamic-slice or dynamic-update-slice lies in the array.
  Index Offset(const Instruction& op, const Dims& window, const Index& at);

 private:
  // Each of these takes an index in the op's own dimensions.
  ValueId Iota(const Instruction& op, const Index& at);
  ValueId Pad(const Instruction& op, const Index& at);
  ValueId Windows(const Instruction& op, const Index& at);
  ValueId Concatenate(const Instruction& op, const Index& at);
  ValueId Fields(const Instruction& op, const Index& at);
  Index InGatherOperand(const Instruction& op, const Index& at);
  Index InOperand(const Instruction& op, const Index& at);

  // `array` at `inner` where it is present, and `otherwise`, if any, in the rest of `outer`.
  ValueId WherePresent(const Instruction& array, const Index& inner, const Box& outer,
                       IndexMath::Presence presence, ValueId otherwise);

  ValueBuilder& values_;
  IndexMath& math_;
  EmitOperand emit_;
};

}  // namespace meshloom
