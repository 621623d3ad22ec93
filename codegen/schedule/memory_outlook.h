#pragma once

#include <cstdint>
#include <vector>

#include "codegen/schedule/step_graph.h"

namespace meshloom {

// The memory that each remaining step would see if the rest of a block ran in its own order. A
// scheduler that only takes a step out of turn when the peak of this stays within its budget can
// always finish within the budget.
class MemoryOutlook {
 public:
  explicit MemoryOutlook(const StepGraph& graph);

  int64_t peak() const { return peaks_[1]; }
  // What `step` would allocate if it ran now, and the peak that the steps after it would then see.
  int64_t NewBytes(int step) const { return new_bytes_[step]; }
  int64_t PeakAfter(int step);

  // Runs `step`, and returns the temporaries that it was the last to use.
  std::vector<int> Take(int step);

 private:
  struct Change {
    int begin;
    int end;
    int64_t bytes;
  };

  std::vector<Change> ChangesOf(int step) const;
  void Apply(const Change& change, int node, int begin, int end);

  const StepGraph& graph_;
  std::vector<std::vector<int>> users_left_;  // By temporary.
  std::vector<int64_t> new_bytes_;            // By step.
  // A segment tree over the steps: the largest value below each node, and what was added to all.
  int leaves_;
  std::vector<int64_t> peaks_;
  std::vector<int64_t> added_;
};

}  // namespace meshloom
