#pragma once

#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "ir/builder.h"

namespace meshloom {

// A stretch of one dimension.
struct Stretch {
  int64_t dim = 0;
  int64_t start = 0;
  int64_t limit = 0;
};

// The dimension of a dot's result that `dim` of operand `side` becomes. It must not be contracted.
int64_t DimAfterDot(const Instruction& dot, int side, int64_t dim);

// The only dimension that a concatenate or a pad lengthens, if it just puts blocks side by side.
std::optional<int64_t> JoinedDim(const Instruction& op);

// Makes slices of values by doing their ops on slices of the operands, so that the whole need not
// exist. Each is made once.
class Pieces {
 public:
  // What is done again in pieces. Each includes those before it.
  enum class Redo : uint8_t { kMoves, kArithmetic, kDots };

  // Builds with `b`, whose origin it changes.
  explicit Pieces(Builder& b) : b_(b) {}

  Instruction* Of(Instruction* value, const Stretch& stretch, Redo redo = Redo::kDots);

 private:
  // These return null if they cannot, having built nothing.
  Instruction* Redone(const Instruction& op, const Stretch& stretch, Redo redo);
  Instruction* OfJoin(const Instruction& op, const Stretch& stretch, Redo redo);
  Instruction* OfSlice(const Instruction& op, const Stretch& stretch, Redo redo);
  Instruction* OfIota(const Instruction& op, const Stretch& stretch);
  Instruction* OfDot(const Instruction& op, const Stretch& stretch);
  // A copy of `op` that gives the piece from these operands.
  Instruction* Like(const Instruction& op, const Stretch& stretch, InstructionSpan operands);

  Builder& b_;
  int depth_ = 0;
  absl::flat_hash_map<std::tuple<const Instruction*, int64_t, int64_t, int64_t>, Instruction*>
      made_;
};

}  // namespace meshloom
