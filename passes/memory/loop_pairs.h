#pragma once

// A loop that stacks a value of each trip, and a later loop that reads the stack slice by slice: a
// scan and its gradient.

#include <vector>

#include <absl/container/flat_hash_set.h>

#include "ir/analysis/memory_spaces.h"
#include "passes/memory/cut.h"

namespace meshloom::memory {

using InstructionSet = absl::flat_hash_set<const Instruction*>;

class LoopPair {
 public:
  struct Stack {
    Instruction* value;   // In the writer's body.
    Instructions slices;  // In the reader's.
    bool stays = false;   // Something else reads it, or it is on the host.
  };

  // The pairs whose loops are in `computation`.
  static std::vector<LoopPair> In(const Computation& computation, const HostScalars& host,
                                  const MemorySpaces& spaces);
  static std::vector<LoopPair> AllIn(const Module& module);

  // Needs the values of the stacks that do not stay.
  Gap AsGap() const;

  // Gives the reader those values by way of `cut`, with new stacks for what that keeps. The old
  // ones are left for the simplifier.
  absl::Status Restack(const Cut& cut, const InstructionSet& offloaded) const;

  Instruction* writer;
  Instruction* reader;
  bool reversed;  // The reader's first trip takes what the writer's last made.
  std::vector<Stack> stacks;

 private:
  Instruction* AtHand(const Instruction& value, Instruction* trip, Builder& b) const;
};

}  // namespace meshloom::memory
