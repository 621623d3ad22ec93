#pragma once

// Which array's memory a value could take.

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "ir/analysis/memory_spaces.h"
#include "ir/graph.h"

namespace meshloom {

// The nearest value that passes `wanted`, of `value` and those that it is a new version of: by
// updates, elementwise ops, reshapes, slices and concatenations. Null if none is near.
Instruction* FindAncestor(Instruction& value, absl::FunctionRef<bool(const Instruction&)> wanted);

// Which arrays may be overwritten once they have been read.
class Ownership {
 public:
  explicit Ownership(const Module& module);

  // Whether `array` is in memory, and is no constant, undonated argument, loop invariant or result.
  bool MayOverwrite(const Instruction& array) const;
  // The result that takes the memory of `array`, if that is a donated argument.
  const Instruction* HeirOf(const Instruction& array) const;

  const MemorySpaces& spaces() const { return spaces_; }

 private:
  MemorySpaces spaces_;
  absl::flat_hash_map<const Instruction*, int64_t> donated_;  // To the number of a result.
};

}  // namespace meshloom
