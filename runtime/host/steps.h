#pragma once

// Small questions about a step.

#include <cstdint>
#include <vector>

#include "ir/mesh/ragged_exchange.h"
#include "runtime/host/host_program.h"

namespace meshloom {

// Null for an id that no step has.
std::vector<const Step*> StepsById(const HostProgram& program);

// The blocks inside it that can run, in program order.
template <typename AnyStep>
auto BlocksOf(AnyStep& step) {
  std::vector<decltype(&std::get<Loop>(step.action).body)> blocks;
  if (auto* loop = std::get_if<Loop>(&step.action)) {
    if (!loop->trips) blocks.push_back(&loop->condition);
    if (loop->trips != 0) blocks.push_back(&loop->body);
  } else if (auto* branch = std::get_if<Branch>(&step.action)) {
    for (auto& block : branch->branches) blocks.push_back(&block);
  }
  return blocks;
}

// How often each of those blocks is taken to run, if it runs: once, unless a loop's trips are
// known.
int64_t TripsOf(const Step& step);

// The stream that the scheduler gives a step of this kind.
Stream UsualStream(const Step& step);

// The step itself if it is a launch, or a matmul's epilogues. A backend is given their scalars in
// this order.
std::vector<const Launch*> LaunchesOf(const Step& step);

// The size by which a transfer is counted and priced; see SentBytes.
int64_t CountedBytes(const Collective& collective, const Transfer& transfer);

// What a ragged all-to-all moves, in bytes, when its lists hold what is at `lists` on the host.
RaggedExchange RaggedExchangeOf(const Collective& collective, const void* lists);

// What a launch or a matmul asks of the device.
struct Work {
  double flops = 0;  // Of contractions only.
  ElementType operand_type = ElementType::kF32;
  bool allow_tf32 = false;
  bool multiplies_matrices = false;  // It is a matmul or a ragged dot.
  int64_t bytes = 0;                 // Of its views, each element once.
};
Work WorkOf(const Step& step, absl::Span<const Kernel> kernels);

}  // namespace meshloom
