#pragma once

// Rough times of ops, for choices that come before lowering.

#include <array>

#include "ir/analysis/host_scalars.h"
#include "target/pass.h"

namespace meshloom {

struct OpSeconds {
  static constexpr int kLanes = 2;  // The link to other devices, and the one to the host.

  double work = 0;
  std::array<double, kLanes> lanes = {};
  double interference = 0;  // Of the transfers, with work beside them.

  double LaneSeconds() const { return lanes[0] + lanes[1]; }
  void Add(const OpSeconds& other, double times = 1);
};

OpSeconds EstimateOp(const Instruction& op, const HostScalars& host, const PassContext& context);

}  // namespace meshloom
