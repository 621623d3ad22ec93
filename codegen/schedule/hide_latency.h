#pragma once

// Orders a block's steps so that the links and the processors are busy at the same time.
//
//   Before:  dw = matmul      After:  dx = matmul
//            dx = matmul              reduce-scatter dx   | at once
//            reduce-scatter dx        dw = matmul         |
//
// It plays the streams forward in time. Transfers start as soon as their link is free, but a fetch
// from the host only just in time; work that leads to the next collective goes first; and other
// work is kept to fill the waits.

#include <cstdint>
#include <vector>

#include "codegen/schedule/step_graph.h"

namespace meshloom {

struct Ordering {
  struct Slot {
    int step = 0;
    // For each link, the latest slot with a transfer that is predicted to be over by now, or -1.
    // Its buffers, and those of earlier transfers, count as freed.
    PerStream<int> settled{-1};
  };

  std::vector<Slot> slots;
  double seconds = 0;
  int64_t peak_bytes = 0;
};

// Which of the last two is better depends on the program: a weight's gradient can hide another
// transfer, or go early so that its own reduction finds the link idle.
enum class Tactic : uint8_t { kKeepOrder, kSaveWork, kFillLink };

// Keeps the temporaries alive at once within `budget`, or what the block's own order needs if that
// is more.
Ordering HideLatency(const StepGraph& graph, int64_t budget, Tactic tactic);

}  // namespace meshloom
