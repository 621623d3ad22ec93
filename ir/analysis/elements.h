#pragma once

#include "ir/ops/op_table.h"

namespace meshloom {

// Whether each element of the result comes from at most one element of each operand.
inline bool ActsOnElements(const Instruction& op) {
  return Has(op, kElementwise) || Has(op, kMovesData) || op.is(Opcode::kShardingConstraint);
}

}  // namespace meshloom
