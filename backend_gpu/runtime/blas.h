#pragma once

// cuBLASLt, in its own column-major terms: D = epilogue(alpha * op(A) . op(B) + beta * C).

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "backend_gpu/runtime/gpu.h"

namespace meshloom::gpu {

// A batch of matrices as they are stored.
struct BlasMatrix {
  ElementType type = ElementType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t batch_stride = 0;
  bool transposed = false;
  int64_t alignment = 1;  // In bytes, of every column of every matrix.

  auto operator<=>(const BlasMatrix&) const = default;
};

// All that a choice of algorithm depends on.
struct BlasProblem {
  BlasMatrix a, b, c, d;
  int64_t batch = 1;
  bool pointer_arrays = false;  // The operands are arrays of the matrices' addresses.
  bool allow_tf32 = false;
  Activation activation = Activation::kNone;
  int64_t bias_alignment = 0;  // Zero without a bias.
  bool scales_a = false;
  bool scales_b = false;

  auto operator<=>(const BlasProblem&) const = default;
};

struct BlasOperands {
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  const std::byte* c = nullptr;  // Null leaves it out.
  std::byte* d = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* a_scale = nullptr;
  const std::byte* b_scale = nullptr;
  double alpha = 1;
};

// One device's handle and plans. Calls need its GPU's context to be current.
class Blas {
 public:
  struct Plan;

  // `shares_gpu` says that other devices' matmuls may run on the GPU at the same time.
  static absl::StatusOr<std::unique_ptr<Blas>> Make(Gpu& gpu, bool shares_gpu);

  // The library may refuse to run an algorithm that its heuristic offered. So each is given to
  // `try_out`, until one is not refused. Null if none is left. A problem is planned once.
  using Trial = std::function<absl::Status(const Plan&)>;
  absl::StatusOr<const Plan*> PlanFor(const BlasProblem& problem, std::byte* workspace,
                                      const Trial& try_out);
  absl::Status Run(const Plan& plan, const BlasOperands& operands, std::byte* workspace,
                   CUstream stream) const;

 private:
  absl::StatusOr<std::shared_ptr<Plan>> MakePlan(const BlasProblem& problem, std::byte* workspace,
                                                 const Trial& try_out) const;

  std::shared_ptr<void> handle_;
  int64_t workspace_bytes_ = 0;
  bool overlaps_tensor_memory_ = false;
  std::map<BlasProblem, std::shared_ptr<Plan>> plans_;
};

}  // namespace meshloom::gpu
