#include "backend_gpu/runtime/pointer_tables.h"

#include <cstring>

namespace meshloom::gpu {

absl::Status PointerTables::Reserve() {
  if (pinned_ != nullptr) return absl::OkStatus();
  MESHLOOM_ASSIGN(device_, queues_.gpu().Allocate(kPointerTableBytes));
  MESHLOOM_ASSIGN(pinned_, queues_.gpu().Allocate(kPointerTableBytes, MemorySpace::kHost));
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> PointerTables::Place(Stream stream, std::vector<uint64_t> addresses) {
  const int64_t bytes = addresses.size() * sizeof(uint64_t);
  auto key = std::pair(stream, std::move(addresses));
  if (const auto known = tables_.find(key); known != tables_.end()) return known->second;

  if (used_bytes_ + bytes > kPointerTableBytes) {
    MESHLOOM_TRY(queues_.Synchronize());
    tables_.clear();
    used_bytes_ = 0;
    ++generation_;
  }
  std::byte* table = device_.get() + used_bytes_;
  std::byte* staging = pinned_.get() + used_bytes_;
  used_bytes_ += bytes;
  std::memcpy(staging, key.second.data(), bytes);
  MESHLOOM_TRY(
      MESHLOOM_CU(cuMemcpyHtoDAsync, DevicePointer(table), staging, bytes, queues_.stream(stream)));
  return tables_[std::move(key)] = table;
}

}  // namespace meshloom::gpu
