#pragma once

// Fusion's first decision: which values are computed once, and which wherever they are read.

#include <vector>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/host_scalars.h"
#include "target/target.h"

namespace meshloom {

// An instruction with neither role is not fusible, and stays as it is.
struct Role {
  // Kernels that read it compute it themselves, at whatever index they need.
  bool inlined = false;
  // It gets a place in some kernel, which stores it if anything outside needs it.
  bool anchored = false;
  // It shares that kernel with nothing.
  bool alone = false;
  // Ops that computing it takes, inlined operands included.
  int size = 0;
};

// By instruction id.
std::vector<Role> AssignRoles(InstructionSpan post_order, const HostScalars& host,
                              const Target& target);

// Whether an elementwise kernel could be its epilogue.
inline bool IsProduct(const Instruction& op) {
  return op.is(Opcode::kDot) || IsFusion(op, FusionKind::kContraction);
}

// Whether a fusible `user` needs this operand in memory: the array that it updates in place.
inline bool UpdatesInPlace(const Instruction& user, int64_t slot) {
  return user.is(Opcode::kDynamicUpdateSlice) && slot == 0;
}

}  // namespace meshloom
