#pragma once

// The meaning of each elementwise op, on one element.

#include <compare>

#include "ir/graph.h"
#include "ir/values/word.h"

namespace meshloom::evaluator {

std::partial_ordering Order(ElementType type, FloatOrder order, Word a, Word b);

class ScalarOp {
 public:
  // `op` is elementwise, or a bitcast-convert between types of one width.
  explicit ScalarOp(const Instruction& op);

  // Arithmetic runs in 64 bits and the result is left there: Narrow() it to the op's type.
  Word Apply(Word a, Word b, Word c) const;

 private:
  Opcode opcode_;
  ElementType operand_type_;
  ElementType result_type_;
  CompareAttrs compare_;
  ReducePrecisionAttrs precision_;
};

// The `reduce-precision` op.
Word ReducePrecision(ElementType type, const ReducePrecisionAttrs& target, Word value);

}  // namespace meshloom::evaluator
