#pragma once

// The ops before a contraction that its kernel could work out as it reads an operand.

#include <absl/container/flat_hash_set.h>

#include "ir/analysis/host_scalars.h"
#include "target/matmul/contraction_cost.h"

namespace meshloom {

struct OperandExpression {
  absl::flat_hash_set<const Instruction*> ops;
  ProgramDemand demand;
};

// Just a read of `operand`.
OperandExpression StoredOperand(const Instruction& operand);

// The ops that only move elements, and the arithmetic that widens what it reads.
OperandExpression ComputedOperand(const Instruction& operand, const HostScalars& host);

}  // namespace meshloom
