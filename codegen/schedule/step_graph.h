#pragma once

// A block as the scheduler sees it. Steps are numbered by their place in the block, whose order is
// the one that needs the least memory.

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/host/host_program.h"
#include "target/cost_model.h"

namespace meshloom {

template <typename T>
class PerStream {
 public:
  PerStream() = default;
  explicit PerStream(const T& value) { values_.fill(value); }

  T& operator[](Stream stream) { return values_[static_cast<int>(stream)]; }
  const T& operator[](Stream stream) const { return values_[static_cast<int>(stream)]; }

 private:
  std::array<T, kStreamCount> values_ = {};
};

struct StepGraph {
  struct Node {
    TransferCost cost;
    Stream stream = Stream::kCompute;
    bool is_fetch = false;  // It copies from the host to the device.
    // Of a loop or branch: the streams that have transfers inside, and its own temporaries' peak.
    PerStream<bool> holds;
    int64_t inner_bytes = 0;
    std::vector<int> predecessors;
    std::vector<int> successors;
    std::vector<int> temporaries;

    bool is_transfer() const { return stream != Stream::kCompute; }
  };

  struct Temporary {
    BufferId buffer = -1;
    int64_t bytes = 0;       // Of device memory.
    std::vector<int> users;  // In order.
    // A result counts from its first write on, since temporaries can use its memory until then.
    bool is_result = false;
  };

  std::vector<Node> nodes;
  std::vector<Temporary> temporaries;  // Those that the block allocates, and results.
  double wait_seconds = 0;
};

// Leaves what is inside loops and branches for the caller to fill in.
StepGraph BuildStepGraph(const Block& block, absl::Span<const BufferId> temporaries,
                         const HostProgram& program, const Target& target);

// For each step in the block's order, the bytes alive while it runs, without its `inner_bytes`.
std::vector<int64_t> LiveBytes(const StepGraph& graph);

}  // namespace meshloom
