#pragma once

// The body of a counted loop, divided by when each op runs.

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/analysis/host_scalars.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/memory_spaces.h"
#include "spmd/collectives/loops.h"

namespace meshloom::trips {

// A collective, or a copy to or from host memory.
bool IsTransfer(const Instruction& op);

// What holds of a body, whichever transfers move.
class Body {
 public:
  Body(const RepeatingLoop& loop, const CountedLoop& counted, const HostScalars& host,
       const MemorySpaces& spaces);

  // It takes no step, so is repeated wherever it is needed, and never carried.
  bool IsFree(const Instruction& op) const;
  // It follows from the counter and from what the loop never changes.
  bool IsForeseeable(const Instruction& op) const { return foreseeable_[op.id()]; }
  // The element of the state that `op` reads, if that is neither the counter nor invariant.
  std::optional<int64_t> ChangingIndex(const Instruction& op) const;

  // All that would have to wait if `transfer` did. Nothing if that is more than storing or
  // accumulating its result.
  std::optional<Instructions> Sequel(Instruction& transfer) const;

  const RepeatingLoop loop;
  const CountedLoop counted;
  const HostScalars& host;
  const MemorySpaces& spaces;
  Instructions ops;  // Operands first, without the parameter and the root.

 private:
  std::vector<bool> foreseeable_;
};

enum class Phase : uint8_t {
  kAhead,  // During the trip before its own.
  kOnTime,
  kBehind,  // During the trip after its own.
};

class Phases {
 public:
  explicit Phases(const Body& body);

  Phase Of(const Instruction& op) const { return phases_[op.id()]; }
  bool Any(Phase phase) const;
  // The phase that updates an element of the state.
  Phase OfState(int64_t index) const;

  // A foreseeable transfer, with all that it needs.
  void MoveAhead(Instruction& transfer);
  void MoveBehind(InstructionSpan sequel);

  // The values that a phase needs from the trip of the loop before the one that runs it.
  Instructions CarriedInto(Phase phase) const;
  // The element of the old state that already carries `value` to the next trip, if any.
  std::optional<int64_t> StateHolding(const Instruction& value) const;

 private:
  const Body* body_;
  std::vector<Phase> phases_;  // By id.
};

}  // namespace meshloom::trips
