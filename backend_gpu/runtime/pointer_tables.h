#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "backend_gpu/runtime/queues.h"

namespace meshloom::gpu {

// Arrays of addresses in device memory, for batched matmuls. Each is uploaded once and then found
// again, so runs on the same buffers copy nothing.
class PointerTables {
 public:
  static constexpr int64_t kCapacity = kPointerTableBytes / sizeof(uint64_t);  // In addresses.

  explicit PointerTables(Queues& queues) : queues_(queues) {}

  // Allocates, unless that is done.
  absl::Status Reserve();

  // The table's address, for work enqueued next on `stream`. If there is no room, it first waits
  // for the streams and forgets every table.
  absl::StatusOr<std::byte*> Place(Stream stream, std::vector<uint64_t> addresses);

  // Changes whenever tables are forgotten.
  int64_t generation() const { return generation_; }

 private:
  Queues& queues_;
  DeviceMemory device_;
  DeviceMemory pinned_;
  int64_t used_bytes_ = 0;
  int64_t generation_ = 0;
  absl::flat_hash_map<std::pair<Stream, std::vector<uint64_t>>, std::byte*> tables_;
};

}  // namespace meshloom::gpu
