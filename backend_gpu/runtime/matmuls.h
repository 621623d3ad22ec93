#pragma once

#include <memory>
#include <vector>

#include "backend_gpu/runtime/blas.h"
#include "backend_gpu/runtime/pointer_tables.h"
#include "backend_gpu/runtime/queues.h"

namespace meshloom::gpu {

// Runs one device's matmul steps, each in the first way that cuBLASLt offers and then runs:
//
//   1. all its products in one call, a fixed stride apart or through arrays of pointers;
//   2. a call for each product;
//   3. a call without the bias and activation, which a generated kernel then applies;
//   4. the generated kernel alone.
class Matmuls {
 public:
  Matmuls(const HostProgram& program, Queues& queues, bool shares_gpu)
      : program_(program), queues_(queues), shares_gpu_(shares_gpu), tables_(queues) {}

  // Chooses the calls and runs each new plan once, sparing the arguments, since a plan's first run
  // loads kernels. Alignments hold for every run, so no plan is made later.
  absl::Status Prepare(const Step& step, absl::Span<std::byte* const> addresses);
  absl::Status Multiply(const Step& step, absl::Span<std::byte* const> addresses);

  const std::vector<Fallback>& fallbacks() const { return fallbacks_; }
  const PointerTables& tables() const { return tables_; }

 private:
  // A call of cuBLASLt if it has a plan, and then of the generated kernel if it has a function.
  struct Call {
    int product = 0;          // The first, if the call covers all of a step's.
    int64_t first_batch = 0;  // Within that product.
    BlasProblem problem;
    const Blas::Plan* plan = nullptr;
    const Function* function = nullptr;
  };

  absl::StatusOr<std::vector<Call>> ChooseCalls(const Step& step,
                                                absl::Span<const BlasOperands> products);
  absl::Status AddCalls(const Step& step, int index, absl::Span<const BlasOperands> products,
                        std::vector<Call>& calls);
  // Gives `call` the plan for its problem, or none.
  absl::Status Plan(const Step& step, Call& call, absl::Span<const BlasOperands> products);
  absl::Status CallBlas(const Step& step, const Call& call,
                        absl::Span<const BlasOperands> products);
  absl::Status Warm(const Step& step, Call call, std::vector<BlasOperands> products);

  const HostProgram& program_;
  Queues& queues_;
  bool shares_gpu_;
  std::unique_ptr<Blas> blas_;
  PointerTables tables_;
  absl::flat_hash_map<int, std::vector<Call>> calls_;  // By step.
  std::vector<Fallback> fallbacks_;
};

}  // namespace meshloom::gpu
