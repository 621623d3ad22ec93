#pragma once

#include <memory>
#include <vector>

#include "backend_gpu/runtime/collectives/rendezvous.h"
#include "backend_gpu/runtime/queues.h"
#include "ir/mesh/ragged_exchange.h"

namespace meshloom::gpu {

// One device's end of collectives made of copies, which need no NCCL and leave the multiprocessors
// to other work. A device pulls what it needs between two meetings with its peers: after the first
// their data is ready, and after the second they are done with its own.
class CopyExchange {
 public:
  // `gpus` holds each device's GPU.
  CopyExchange(int64_t device, Queues& queues, Rendezvous& rendezvous,
               absl::Span<const std::shared_ptr<Gpu>> gpus)
      : device_(device), queues_(queues), rendezvous_(rendezvous), gpus_(gpus) {}

  // Only a ragged all-to-all reads `ragged`.
  absl::Status Exchange(const Step& step, absl::Span<std::byte* const> addresses,
                        const RaggedExchange& ragged);

 private:
  using Notices = absl::flat_hash_map<int64_t, Rendezvous::NoticePtr>;  // By device.

  absl::StatusOr<Notices> Meet(const Step& step, DimSpan tell, DimSpan hear,
                               absl::Span<std::byte* const> addresses);
  absl::Status Pull(const Step& step, std::byte* to, int64_t source, const std::byte* from,
                    int64_t bytes);
  absl::Status Reduce(const Step& step, int transfer, DimSpan group, const Notices& peers,
                      int64_t first, int64_t count, std::byte* to);
  absl::Status Permute(const Step& step, absl::Span<std::byte* const> addresses);
  absl::Status FirstRound(const Step& step, int transfer, DimSpan group, const Notices& peers);
  absl::Status PullRows(const Step& step, const RaggedExchange& ragged, DimSpan group,
                        const Notices& peers);
  absl::Status GatherSlices(const Step& step, int transfer, DimSpan group, const Notices& peers);

  int64_t device_;
  Queues& queues_;
  Rendezvous& rendezvous_;
  absl::Span<const std::shared_ptr<Gpu>> gpus_;
};

// The devices that `device` receives from and sends to in a permute; -1 for none.
DevicePair Neighbours(const Transfer& transfer, int64_t device);

}  // namespace meshloom::gpu
