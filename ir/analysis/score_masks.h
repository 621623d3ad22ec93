#pragma once

// The masks in an attention op's function.

#include <vector>

#include "ir/ops/composite/attention.h"

namespace meshloom {

// Whether bounds on the operands of a scalar op give bounds on its result.
bool PassesBounds(const Instruction& op);

// A pred that chooses between scores and a constant, and that can be bounded over a block.
struct ScoreMask {
  const Instruction* condition = nullptr;
  bool open = true;  // Its value where the scores pass.
};

std::vector<ScoreMask> MasksOf(const Attention& attention);

}  // namespace meshloom
