#pragma once

// What a ragged-all-to-all moves. Every device works it out from the whole group's offsets and
// sizes, so senders and receivers agree, and stay inside their arrays, whatever those numbers are.

#include <cstdint>
#include <vector>

#include "ir/values/dims.h"

namespace meshloom {

struct RaggedExchange {
  // A device's lists, in the order of the op's operands. Each has an entry for each slice.
  enum List : uint8_t { kInputOffsets, kSendSizes, kOutputOffsets, kReceiveSizes, kListCount };

  // One slice. Devices are given by their ranks in the group.
  struct Move {
    int64_t source = 0;
    int64_t target = 0;
    int64_t from = 0;  // In the source's operand.
    int64_t to = 0;    // In the target's output.
    int64_t size = 0;
  };

  // None is empty, and those between two devices come in one order in both lists. A slice is as
  // long as the smaller of its two sizes, and ends early where either array does, or where another
  // slice starts. One that starts outside an array is dropped.
  std::vector<Move> Into(int64_t target) const;
  std::vector<Move> OutOf(int64_t source) const;

  DimSpan lists;  // [device][list][slice]
  int64_t devices = 1;
  int64_t operand_rows = 0;
  int64_t output_rows = 0;
  int64_t row_size = 1;  // In the unit that moves are to have.
};

}  // namespace meshloom
