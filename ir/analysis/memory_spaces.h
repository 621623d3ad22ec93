#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "ir/graph.h"

namespace meshloom {

// Which arrays are in host memory, in a module whose tuples are flat. It starts at `to-host` and at
// host arguments, and spreads through views, updates, tuples, barriers and control flow. The
// `place-arrays` pass adds the copies after which every op has its operands where it needs them.
class MemorySpaces {
 public:
  explicit MemorySpaces(const Module& module);

  bool AnyOnHost() const { return !on_host_.empty(); }
  // Of an array, or of one element of a tuple.
  bool OnHost(const Instruction& value, int64_t element = 0) const {
    return on_host_.contains({&value, element});
  }
  MemorySpace Of(const Instruction& value, int64_t element = 0) const {
    return OnHost(value, element) ? MemorySpace::kHost : MemorySpace::kDevice;
  }

 private:
  using Array = std::pair<const Instruction*, int64_t>;

  void Mark(const Instruction& value, int64_t element);
  void Spread(const Instruction& user, int64_t slot, int64_t element);

  absl::flat_hash_set<Array> on_host_;
  std::vector<Array> pending_;
};

// Whether `op` can be carried out by copies alone if this operand is in host memory.
bool TakesHostOperand(const Instruction& op, int64_t slot);

// The parameters that receive this operand of a loop, a conditional or a call.
Instructions ParametersFedBy(const Instruction& op, int64_t slot);

}  // namespace meshloom
