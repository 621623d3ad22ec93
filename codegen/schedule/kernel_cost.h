#pragma once

#include "runtime/host/host_program.h"
#include "target/matmul/contraction_cost.h"
#include "target/target.h"

namespace meshloom {

// What a launch asks of the memory and of the processors.
struct KernelDemand {
  double bytes = 0;
  double instructions = 0;  // Of all threads together.
};

KernelDemand DemandOf(const TileKernel& kernel, const Launch& launch, const Target& target);
KernelDemand DemandOf(const SortKernel& kernel, const Launch& launch, const Target& target);
KernelDemand DemandOf(const ScanKernel& kernel, const Launch& launch, const Target& target);
KernelDemand DemandOf(const ScatterKernel& kernel, const Launch& launch, const Target& target);

ContractionShape ShapeOf(const ContractionKernel& kernel, const Launch& launch,
                         const Target& target);

double SecondsOf(const AttentionKernel& kernel, const Launch& launch, const Target& target);

}  // namespace meshloom
