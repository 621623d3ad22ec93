#pragma once

// What moving collectives out of loops needs, in either direction.

#include <cstdint>
#include <vector>

#include "ir/graph.h"
#include "target/pass.h"

namespace meshloom {

// A while with a flat state.
struct RepeatingLoop {
  Instruction* op = nullptr;

  Computation& body() const { return *op->called[1]; }
  Instruction* state() const { return body().parameters()[0]; }
  const Instructions& inits() const { return op->operand(0)->operands(); }
  const Instructions& updates() const { return body().root()->operands(); }
};

// Those that may make more than one trip, inner ones first. Collective matmuls are left out.
std::vector<RepeatingLoop> RepeatingLoops(const Module& module);

// The instructions that read element `index` of `tuple`.
Instructions ReadersOf(const Instruction& tuple, int64_t index);

// How many bytes one loop may keep in memory in order to communicate less.
int64_t LoopMemoryBudget(const PassContext& context);

}  // namespace meshloom
