#pragma once

// The arrays of one computation that wait, unread, while its memory is fullest: the activations of
// layers that are written out one after another.

#include <vector>

#include "passes/memory/loop_pairs.h"

namespace meshloom::memory {

// Those of one stretch of the early part. Each stretch is made again by itself, from what crosses
// into it, so that no two are in memory at once.
struct IdleValues {
  struct Read {
    Instruction* value;
    Instruction* reader;
    int64_t slot;
  };

  static std::vector<IdleValues> In(const Computation& computation, const HostScalars& host,
                                    const MemorySpaces& spaces, const PassContext& context);

  // Gives the late readers their values by way of `cut`.
  absl::Status Bridge(const Cut& cut, const InstructionSet& offloaded) const;

  Gap gap;
  std::vector<Read> late_reads;
};

}  // namespace meshloom::memory
