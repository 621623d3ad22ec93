#pragma once

#include <absl/status/statusor.h>

#include "backend_gpu/cuda_backend.h"
#include "target/target.h"

namespace meshloom {

// The built-in target that describes this card, or else one that is estimated from what the driver
// says of it.
absl::StatusOr<Target> TargetOf(const GpuInfo& gpu);

// What users are told of an estimated target.
inline constexpr char kEstimatedTarget[] =
    "no built-in target describes this GPU, so its rates are estimated from the driver's clocks; "
    "`meshloom calibrate` measures them";

}  // namespace meshloom
