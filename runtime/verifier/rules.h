#pragma once

// The verifier's parts, in the order that they run. Each relies on those before it.

#include <cstdint>
#include <vector>

#include "ir/remarks.h"
#include "ir/status.h"
#include "runtime/host/host_program.h"

namespace meshloom::host_rules {

using enum ElementType;

// What a kernel asks of its launches.
struct KernelNeeds {
  Dims reach;          // For each parameter, how many elements from its address may be accessed.
  bool dense = false;  // Of every view.
  bool takes_accumulator = false;
};

// The signature, the buffers, and the uploads and downloads that join them.
absl::Status CheckInterface(const HostProgram& program);
absl::StatusOr<KernelNeeds> CheckKernel(const Kernel& kernel);
// Each step by itself.
absl::Status CheckSteps(const HostProgram& program, absl::Span<const KernelNeeds> needs);
absl::Status CheckLifetimes(const HostProgram& program);
absl::Status CheckStreamOrder(const HostProgram& program);
void WarnOfDivergence(const HostProgram& program, Remarks& warnings);

// Parts of CheckSteps, for steps whose views are inside their buffers.
absl::Status CheckProduct(const MatrixProduct& product, absl::Span<const Kernel> kernels);
absl::Status CheckCollective(const Collective& collective, const HostProgram& program);

// Whether `index` is a position in a list of `size`.
constexpr bool InRange(int64_t index, int64_t size) { return index >= 0 && index < size; }

// `status`, quoting the step if it is an error.
absl::Status AtStep(const Step& step, const HostProgram& program, const absl::Status& status);

}  // namespace meshloom::host_rules
