#pragma once

#include <nccl.h>

#include "backend_gpu/runtime/api.h"

// clang-format off
#define MESHLOOM_NCCL_FUNCTIONS(F)                                                              \
  F(ncclGetErrorString) F(ncclGetUniqueId) F(ncclCommInitRankConfig) F(ncclCommGetAsyncError)   \
  F(ncclCommSplit)    F(ncclCommDestroy) F(ncclCommAbort) F(ncclGroupStart) F(ncclGroupEnd)     \
  F(ncclAllGather) F(ncclReduceScatter) F(ncclAllReduce) F(ncclSend) F(ncclRecv)
// clang-format on

#define MESHLOOM_NCCL(name, ...) MESHLOOM_CALL(NcclApi, name __VA_OPT__(, ) __VA_ARGS__)

namespace meshloom::gpu {

struct NcclApi {
  static absl::StatusOr<NcclApi> Load();
  // A call that is still in progress has not failed.
  absl::Status Check(ncclResult_t result, const char* call) const;

  MESHLOOM_NCCL_FUNCTIONS(MESHLOOM_DECLARE_FUNCTION)
  ncclResult_t (*ncclCommRevoke)(ncclComm_t, int flags) = nullptr;  // Null before NCCL 2.28.
};

}  // namespace meshloom::gpu
