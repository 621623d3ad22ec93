#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "runtime/host/host_program.h"

namespace meshloom {

// Counts for one run on the busiest device. A loop's body counts once a trip, or once if the trips
// are unknown. Of a conditional, each count is the largest that a branch gives. docs/cli.md defines
// each.
struct Statistics {
  int64_t devices = 0;
  int64_t kernels = 0;
  int64_t matmuls = 0;
  int64_t flops = 0;
  int64_t collectives = 0;
  int64_t windowed_loops = 0;
  int64_t sent_bytes = 0;
  int64_t argument_bytes = 0;
  int64_t temp_bytes = 0;
  int64_t result_bytes = 0;  // Of those that do not take an argument's memory.
  int64_t constant_bytes = 0;
  int64_t workspace_bytes = 0;
  int64_t host_bytes = 0;  // Arguments, results and temporaries, which those above leave out.
  int64_t host_copy_bytes = 0;

  int64_t memory_bytes() const {
    return argument_bytes + temp_bytes + result_bytes + constant_bytes + workspace_bytes;
  }
};

Statistics CountStatistics(const HostProgram& program);

// A step's counts over one run that takes the branches it lies in.
struct CountedStep {
  const Step& step;
  int64_t runs = 0;
  int64_t sent_bytes = 0;
  bool on_busiest_path = true;  // Its bytes are part of Statistics::sent_bytes.
};

void ForEachCountedStep(const HostProgram& program,
                        absl::FunctionRef<void(const CountedStep&)> visit);

// What one device sends for one transfer, on a ring. In a permute, some devices may send nothing.
int64_t SentBytes(const Collective& collective, const Transfer& transfer);

}  // namespace meshloom
