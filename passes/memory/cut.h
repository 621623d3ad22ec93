#pragma once

// Of the values that wait for a later reader, which to keep and which to make again.

#include <cstdint>
#include <functional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/host_scalars.h"
#include "ir/builder.h"
#include "target/pass.h"

namespace meshloom::memory {

enum class Fate : uint8_t {
  kEither,
  kKept,
  kAtHand,  // Kept, at no cost: it is there anyway.
  kRemade,  // If it can be.
};

// Values that an early part of a program makes and a late part reads.
struct Gap {
  Instructions needed;
  std::function<Fate(const Instruction&)> fate;  // Of those, and of all that they are made from.
  int64_t trips = 1;                             // How many of each wait at once.
  double seconds = 0;  // Of the work that a trip's copies can hide behind.
};

struct Cut {
  struct Step {
    Instruction* op;
    Instructions operands;    // As they were when the cut was chosen.
    bool must_round = false;  // A matmul's epilogue has to end here, as it did.
  };
  struct Dropped {
    const Instruction* value;
    double seconds;  // To make it again, given those before it.
  };

  Instructions at_hand;
  Instructions kept;
  std::vector<Step> steps;  // Operands first.
  std::vector<Dropped> dropped;

  int64_t KeptBytes() const;
};

// What a matmul call could apply to a dot.
struct Epilogue {
  Instructions inside;  // The values before the end, which it would not round.
  const Instruction* end;
};
Epilogue EpilogueOf(Instruction& dot);

class Cutter {
 public:
  Cutter(const Gap& gap, const HostScalars& host, const PassContext& context);

  // The cut that costs least at MemoryPlan::byte_price.
  Cut At(double byte_price) const;

 private:
  struct Node {
    Cut::Step step;
    Fate fate = Fate::kKept;
    bool needed = false;
    double seconds = 0;
  };

  void FollowEpilogue(Instruction& dot);
  double KeepingPrice(size_t node, double byte_price) const;
  void ListDropped(const std::vector<bool>& remade, Cut& cut) const;

  double bytes_per_second_;
  std::vector<Node> nodes_;  // Operands first.
  absl::flat_hash_map<const Instruction*, int> places_;
};

// `stand_ins` has one for each value that is kept or at hand, and gains one for each step.
using StandIns = absl::flat_hash_map<const Instruction*, Instruction*>;
void Remake(const Cut& cut, StandIns& stand_ins, Computation& into);

}  // namespace meshloom::memory
