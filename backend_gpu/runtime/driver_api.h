#pragma once

#include <cuda.h>

#include "backend_gpu/runtime/api.h"

// clang-format off
#define MESHLOOM_DRIVER_FUNCTIONS(F)                                                              \
  F(cuInit) F(cuGetErrorName) F(cuGetErrorString)                                                 \
  F(cuDeviceGet) F(cuDeviceGetCount) F(cuDeviceGetName) F(cuDeviceGetAttribute)                   \
  F(cuDeviceTotalMem) F(cuDeviceCanAccessPeer) F(cuDeviceGetP2PAttribute)                         \
  F(cuDevicePrimaryCtxRetain) F(cuDevicePrimaryCtxRelease) F(cuCtxPushCurrent) F(cuCtxPopCurrent) \
  F(cuCtxEnablePeerAccess) F(cuCtxGetStreamPriorityRange)                                         \
  F(cuMemAlloc) F(cuMemFree) F(cuMemGetInfo) F(cuMemHostAlloc) F(cuMemFreeHost)                   \
  F(cuMemcpyHtoDAsync) F(cuMemcpyDtoHAsync) F(cuMemcpyDtoDAsync) F(cuMemcpyPeerAsync)             \
  F(cuMemcpyAsync) F(cuMemcpy2DAsync) F(cuMemsetD8Async)                                          \
  F(cuStreamCreateWithPriority) F(cuStreamDestroy) F(cuStreamSynchronize) F(cuStreamWaitEvent)    \
  F(cuEventCreate) F(cuEventDestroy) F(cuEventRecord) F(cuEventQuery) F(cuEventElapsedTime)       \
  F(cuStreamBeginCapture) F(cuStreamEndCapture) F(cuGraphInstantiateWithFlags) F(cuGraphLaunch)   \
  F(cuGraphDestroy) F(cuGraphExecDestroy)                                                         \
  F(cuModuleLoadData) F(cuModuleUnload) F(cuModuleGetFunction) F(cuFuncSetAttribute)              \
  F(cuLaunchKernel)
// clang-format on

#define MESHLOOM_CU(name, ...) MESHLOOM_CALL(DriverApi, name __VA_OPT__(, ) __VA_ARGS__)

namespace meshloom::gpu {

struct DriverApi {
  // Also initializes the driver.
  static absl::StatusOr<DriverApi> Load();
  absl::Status Check(CUresult result, const char* call) const;

  MESHLOOM_DRIVER_FUNCTIONS(MESHLOOM_DECLARE_FUNCTION)
};

inline CUdeviceptr DevicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace meshloom::gpu
