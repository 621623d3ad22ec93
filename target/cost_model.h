#pragma once

// Predicted durations of single operations on a target. docs/cost-model.md gives the formulas.

#include <cstdint>

#include "ir/mesh/device_groups.h"
#include "ir/values/element_type.h"
#include "target/target.h"

namespace meshloom {

// [batch, m, k] x [batch, k, n], in one call.
struct MatmulShape {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t k = 1;
  int64_t n = 1;
  ElementType operand_type = ElementType::kF32;
  ElementType result_type = ElementType::kF32;
  bool allow_tf32 = false;
  // Whether the whole batch has the same lhs, or the same rhs.
  bool shares_lhs = false;
  bool shares_rhs = false;
  bool accumulates = false;  // It also reads an array like its result.
  bool aligned = true;       // Every row of every matrix starts on a multiple of 16 bytes.
};

// Types without a unit of their own are widened.
double PeakFlops(const Target& target, ElementType operand_type, bool allow_tf32);

// Both include the launch. `instructions` are those of all threads together.
double MatmulSeconds(const Target& target, const MatmulShape& shape);
double KernelSeconds(const Target& target, double bytes_moved, double instructions = 0);

double InstructionSeconds(const Target& target, double instructions);

// What a stream loses each time that it waits for the other, even if the other is ahead.
double WaitSeconds(const Target& target);

struct TransferCost {
  double seconds = 0;
  // How much longer other work takes if it runs for all that time.
  double interference_seconds = 0;
};

// Of any kind but a permute. `bytes` is as for SentBytes.
TransferCost CollectiveCost(const Target& target, CollectiveKind exchange,
                            const DeviceGroups& groups, int64_t bytes);
// `bytes` is all that a device sends in the call, and the job has `device_count` devices.
TransferCost PermuteCost(const Target& target, int64_t device_count, const DevicePairs& pairs,
                         int64_t bytes);

// A copy to or from host memory, made in `calls` pieces. Copies run one at a time.
TransferCost HostCopyCost(const Target& target, int64_t bytes, int64_t calls = 1);

// A collective matmul by itself: `ring_size * chunks` pieces of work, each taking `piece_seconds`,
// beside `(ring_size - 1) * chunks` transfers.
double RingSeconds(const Target& target, int64_t ring_size, int64_t chunks, double piece_seconds,
                   const TransferCost& transfer);

// What a collective adds to a program in which other work hides all but `exposed_share` of it.
double AddedSeconds(const Target& target, const TransferCost& collective, double exposed_share);

}  // namespace meshloom
