#include "backend_gpu/runtime/collectives/nccl_api.h"

namespace meshloom::gpu {

absl::StatusOr<NcclApi> NcclApi::Load() {
  MESHLOOM_ASSIGN(const Library library,
                  Library::Open({.title = "NCCL",
                                 .file = absl::StrCat("libnccl.so.", NCCL_MAJOR),
                                 .variable = "MESHLOOM_NCCL",
                                 .package = "nccl",
                                 .remedy = "install libnccl2 or pip's nvidia-nccl"}));
  NcclApi api;
  MESHLOOM_NCCL_FUNCTIONS(MESHLOOM_BIND_FUNCTION)
  library.Bind("ncclCommRevoke", api.ncclCommRevoke).IgnoreError();
  return api;
}

absl::Status NcclApi::Check(ncclResult_t result, const char* call) const {
  if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
  return InternalError(call, " failed: ", ncclGetErrorString(result),
                       "; NCCL_DEBUG=WARN makes NCCL say more");
}

}  // namespace meshloom::gpu
