// What the cuBLASLt entry points share.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>

#include <absl/functional/function_ref.h>
#include <cublasLt.h>

#include "tests/emulator/core/machine.h"
#include "tests/emulator/cublaslt/problem.h"

namespace meshloom::emulator::cublaslt {

// An algorithm that the heuristic handed out, and what it assumed.
struct Algorithm {
  Problem problem;
  std::array<uint64_t, 4> alignments;
  uint64_t workspace_bytes;
  bool splits_in_output_type;
  bool refuses = false;
};

struct Library {
  Handles<cublasLtHandle_t, int> handles{"cuBLASLt handle"};  // Each holds its GPU.
  Handles<cublasLtMatrixLayout_t, Layout> layouts{"matrix layout"};
  Handles<cublasLtMatmulDesc_t, Description> descriptions{"matmul descriptor"};
  Handles<cublasLtMatmulPreference_t, Preference> preferences{"preference"};
  Handles<void*, Algorithm> algorithms{"algorithm"};
  std::set<std::string> loaded_kernels;
};

Library& TheLibrary();

// As Enter, with cuBLASLt's status codes.
cublasStatus_t EnterCublasLt(const char* function, absl::FunctionRef<void(Machine&)> body);

}  // namespace meshloom::emulator::cublaslt
