#pragma once

// The ops around a large array that treat each of its rows by itself, or sum over them.

#include <cstdint>
#include <optional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/graph.h"

namespace meshloom::memory {

// The size of this dimension in each result of `op`.
int64_t RowsOf(const Instruction& op, int64_t dim);

struct RowRegion {
  static constexpr int64_t kNoRows = -1;

  struct Member {
    int64_t dim = kNoRows;  // Of its result, unless it sums over the rows.
    Dims operand_dims;      // Or kNoRows.
  };

  // The large arrays that are connected with the seed, and their readers. It may have no members.
  static RowRegion Around(Instruction& seed, int64_t dim);

  // Takes in what lies between members, and says whether all can run a block of rows at a time.
  // `order` is a PostOrder.
  bool Complete(InstructionSpan order);

  bool IsReadOutside(const Instruction& member) const;

  // How many elements a block has along the rows of each member's result and operands, if it has
  // `rows` of the seed's. Nothing if some would not be whole.
  using Extents = absl::flat_hash_map<std::pair<const Instruction*, int64_t>, int64_t>;
  std::optional<Extents> ExtentsFor(int64_t rows) const;

  Instruction* seed = nullptr;
  Instructions ops;  // Operands first.
  absl::flat_hash_map<const Instruction*, Member> members;
};

}  // namespace meshloom::memory
