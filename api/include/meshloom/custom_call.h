#pragma once

// Running your own code for a `custom-call`.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <absl/status/status.h>
#include <meshloom/meshloom.h>

namespace meshloom {

// A dense row-major array in the device's memory. If the call gives it another layout, `dims` are
// in that order, major first. An output that aliases an input has the same `data`.
struct CallBuffer {
  DType type = DType::kFloat32;
  std::vector<int64_t> dims;
  void* data = nullptr;
};

struct CallFrame {
  int64_t device = 0;
  std::string config;  // The instruction's backend_config.
  std::vector<CallBuffer> inputs;
  std::vector<CallBuffer> outputs;
  // On CUDA, the CUstream to enqueue the work on; its context is current. On the CPU it is null,
  // and the work is done when the handler returns.
  void* stream = nullptr;
};

// Each device calls it, from its own thread. An error fails the run.
using CustomCallHandler = std::function<absl::Status(const CallFrame&)>;

// Serves `custom_call_target="<target>"` in executables that are loaded from now on. It replaces
// any earlier handler for that backend, which is kCpu or kCuda.
absl::Status RegisterCustomCall(const std::string& target, BackendChoice backend,
                                CustomCallHandler handler);

}  // namespace meshloom
