#include <utility>

#include "backend_gpu/runtime/collectives/copy_exchange.h"
#include "backend_gpu/runtime/collectives/turn.h"
#include "backend_gpu/runtime/session.h"
#include "runtime/host/steps.h"

namespace meshloom::gpu {
namespace {

class CudaCommunicator : public Communicator {
 public:
  CudaCommunicator(std::shared_ptr<Session> session, int64_t device)
      : session_(std::move(session)),
        device_(device),
        queues_(session_->queues(device)),
        copies_(device, queues_, session_->rendezvous(), session_->gpus()) {}

  absl::Status Connect() override {
    NcclExchange* nccl = session_->nccl(device_);
    if (nccl == nullptr) return absl::OkStatus();
    const Turn turn(session_.get());
    const Gpu::Current current(queues_.gpu());
    return nccl->Connect();
  }

  absl::Status Exchange(const Step& step, StepOperands operands) override {
    return queues_.Timed(step, [&]() -> absl::Status {
      MESHLOOM_ASSIGN(const RaggedExchange ragged, ReadLists(step, operands.addresses));
      MESHLOOM_TRY(session_->UsesNccl(step)
                       ? session_->nccl(device_)->Exchange(step, operands.addresses, ragged)
                       : copies_.Exchange(step, operands.addresses, ragged));
      return ZeroUntargeted(step, operands.addresses);
    });
  }

  void Abort(const absl::Status& reason) override { session_->rendezvous().Fail(reason); }

 private:
  // Copies and NCCL take their sizes from the host, which therefore waits for a ragged exchange's
  // lists. It waits on collectives that the watchdog times, so a missing peer ends the wait.
  absl::StatusOr<RaggedExchange> ReadLists(const Step& step,
                                           absl::Span<std::byte* const> addresses) {
    const auto& collective = std::get<Collective>(step.action);
    if (!collective.ragged_lists) return RaggedExchange();
    const View& lists = *collective.ragged_lists;
    lists_.resize(lists.element_count());
    auto* host = reinterpret_cast<std::byte*>(lists_.data());
    MESHLOOM_TRY(
        queues_.ReadBack(step.stream, addresses.back(), absl::MakeSpan(host, lists.byte_size())));
    MESHLOOM_TRY(session_->rendezvous().status());
    return RaggedExchangeOf(collective, host);
  }

  absl::Status ZeroUntargeted(const Step& step, absl::Span<std::byte* const> addresses) {
    const auto& collective = std::get<Collective>(step.action);
    if (collective.kind != Collective::Kind::kPermute) return absl::OkStatus();
    for (size_t i = 0; i < collective.transfers.size(); ++i) {
      const Transfer& transfer = collective.transfers[i];
      if (Neighbours(transfer, device_).source >= 0 || transfer.receive.byte_size() == 0) continue;
      MESHLOOM_TRY(MESHLOOM_CU(cuMemsetD8Async, DevicePointer(addresses[2 * i + 1]), 0,
                               transfer.receive.byte_size(), queues_.stream(step.stream)));
    }
    return absl::OkStatus();
  }

  std::shared_ptr<Session> session_;
  int64_t device_;
  Queues& queues_;
  CopyExchange copies_;
  Dims lists_;
};

}  // namespace

std::unique_ptr<Communicator> MakeCommunicator(std::shared_ptr<Session> session, int64_t device) {
  return std::make_unique<CudaCommunicator>(std::move(session), device);
}

}  // namespace meshloom::gpu
