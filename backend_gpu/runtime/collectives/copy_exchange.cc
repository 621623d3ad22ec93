#include "backend_gpu/runtime/collectives/copy_exchange.h"

#include <algorithm>

namespace meshloom::gpu {
namespace {

std::byte* SendOf(const Rendezvous::NoticePtr& notice, int transfer) {
  return notice->addresses[2 * transfer];
}

std::byte* ReceiveOf(const Rendezvous::NoticePtr& notice, int transfer) {
  return notice->addresses[2 * transfer + 1];
}

// Where the slice of an all-reduce starts that `rank` of `size` devices reduces.
int64_t SliceStart(const View& view, int64_t rank, int64_t size) {
  return view.element_count() * rank / size;
}

}  // namespace

DevicePair Neighbours(const Transfer& transfer, int64_t device) {
  DevicePair neighbours = {-1, -1};
  for (const DevicePair& pair : transfer.pairs) {
    if (pair.target == device) neighbours.source = pair.source;
    if (pair.source == device) neighbours.target = pair.target;
  }
  return neighbours;
}

absl::StatusOr<CopyExchange::Notices> CopyExchange::Meet(const Step& step, DimSpan tell,
                                                         DimSpan hear,
                                                         absl::Span<std::byte* const> addresses) {
  MESHLOOM_ASSIGN(Owned<CUevent> event, queues_.Mark(step.stream));
  rendezvous_.Post(device_, tell,
                   std::make_shared<Rendezvous::Notice>(
                       Rendezvous::Notice{std::move(event), {addresses.begin(), addresses.end()}}));
  Notices notices;
  for (int64_t peer : hear) {
    MESHLOOM_ASSIGN(notices[peer], rendezvous_.Take(peer, device_, step));
    if (peer != device_) MESHLOOM_TRY(queues_.Wait(step.stream, notices[peer]->event.get()));
  }
  return notices;
}

absl::Status CopyExchange::Pull(const Step& step, std::byte* to, int64_t source,
                                const std::byte* from, int64_t bytes) {
  if (bytes == 0 || to == from) return absl::OkStatus();
  CUstream stream = queues_.stream(step.stream);
  if (gpus_[source] == gpus_[device_]) {
    return MESHLOOM_CU(cuMemcpyDtoDAsync, DevicePointer(to), DevicePointer(from), bytes, stream);
  }
  return MESHLOOM_CU(cuMemcpyPeerAsync, DevicePointer(to), gpus_[device_]->context(),
                     DevicePointer(from), gpus_[source]->context(), bytes, stream);
}

// Combines `count` elements of every peer's operand, from `first` on, in the group's order.
absl::Status CopyExchange::Reduce(const Step& step, int transfer, DimSpan group,
                                  const Notices& peers, int64_t first, int64_t count,
                                  std::byte* to) {
  const auto& collective = std::get<Collective>(step.action);
  const ElementType type = collective.transfers[transfer].send.type;
  const Function& combine = queues_.functions().Named(CombineParts(type, collective.combiner).name);
  const int64_t width = ByteWidth(type);
  const int64_t capacity = CollectiveWorkspaceBytes(collective) / width / group.size();
  std::byte* parts = queues_.workspace(step.stream);
  for (int64_t done = 0; done < count; done += capacity) {
    const int64_t piece = std::min(capacity, count - done);
    for (size_t rank = 0; rank < group.size(); ++rank) {
      const std::byte* from = SendOf(peers.at(group[rank]), transfer) + (first + done) * width;
      MESHLOOM_TRY(Pull(step, parts + rank * piece * width, group[rank], from, piece * width));
    }
    MESHLOOM_TRY(combine.Launch(queues_.stream(step.stream), CeilDiv(piece, combine.code->threads),
                                {DevicePointer(to + done * width), DevicePointer(parts),
                                 group.size(), static_cast<uint64_t>(piece)}));
  }
  return absl::OkStatus();
}

absl::Status CopyExchange::Permute(const Step& step, absl::Span<std::byte* const> addresses) {
  const std::vector<Transfer>& transfers = std::get<Collective>(step.action).transfers;
  Dims sources, targets;
  for (const Transfer& transfer : transfers) {
    const auto [source, target] = Neighbours(transfer, device_);
    if (source >= 0 && !Contains(sources, source)) sources.push_back(source);
    if (target >= 0 && !Contains(targets, target)) targets.push_back(target);
  }
  MESHLOOM_ASSIGN(const Notices peers, Meet(step, targets, sources, addresses));
  for (size_t i = 0; i < transfers.size(); ++i) {
    const int64_t source = Neighbours(transfers[i], device_).source;
    if (source < 0) continue;
    MESHLOOM_TRY(Pull(step, addresses[2 * i + 1], source, SendOf(peers.at(source), i),
                      transfers[i].receive.byte_size()));
  }
  return Meet(step, sources, targets, {}).status();
}

// All of a transfer, except that an all-reduce gets only this device's slice.
absl::Status CopyExchange::FirstRound(const Step& step, int transfer, DimSpan group,
                                      const Notices& peers) {
  const auto& collective = std::get<Collective>(step.action);
  const View& result = collective.transfers[transfer].receive;
  const int64_t size = group.size();
  const int64_t rank = collective.groups.PlaceOf(device_).rank;
  std::byte* receive = ReceiveOf(peers.at(device_), transfer);
  if (collective.kind == Collective::Kind::kReduceScatter) {
    const int64_t count = result.element_count();
    return Reduce(step, transfer, group, peers, rank * count, count, receive);
  }
  if (collective.kind == Collective::Kind::kAllReduce) {
    const int64_t first = SliceStart(result, rank, size);
    return Reduce(step, transfer, group, peers, first, SliceStart(result, rank + 1, size) - first,
                  receive + first * ByteWidth(result.type));
  }
  const int64_t block = result.byte_size() / size;
  const int64_t offset = collective.kind == Collective::Kind::kAllToAll ? rank * block : 0;
  for (int64_t peer = 0; peer < size; ++peer) {
    MESHLOOM_TRY(Pull(step, receive + peer * block, group[peer],
                      SendOf(peers.at(group[peer]), transfer) + offset, block));
  }
  return absl::OkStatus();
}

absl::Status CopyExchange::GatherSlices(const Step& step, int transfer, DimSpan group,
                                        const Notices& peers) {
  const View& result = std::get<Collective>(step.action).transfers[transfer].receive;
  for (size_t peer = 0; peer < group.size(); ++peer) {
    const int64_t begin = SliceStart(result, peer, group.size()) * ByteWidth(result.type);
    const int64_t end = SliceStart(result, peer + 1, group.size()) * ByteWidth(result.type);
    MESHLOOM_TRY(Pull(step, ReceiveOf(peers.at(device_), transfer) + begin, group[peer],
                      ReceiveOf(peers.at(group[peer]), transfer) + begin, end - begin));
  }
  return absl::OkStatus();
}

absl::Status CopyExchange::PullRows(const Step& step, const RaggedExchange& ragged, DimSpan group,
                                    const Notices& peers) {
  const int64_t rank = std::get<Collective>(step.action).groups.PlaceOf(device_).rank;
  for (const RaggedExchange::Move& move : ragged.Into(rank)) {
    const int64_t source = group[move.source];
    MESHLOOM_TRY(Pull(step, ReceiveOf(peers.at(device_), 0) + move.to, source,
                      SendOf(peers.at(source), 0) + move.from, move.size));
  }
  return absl::OkStatus();
}

absl::Status CopyExchange::Exchange(const Step& step, absl::Span<std::byte* const> addresses,
                                    const RaggedExchange& ragged) {
  const auto& collective = std::get<Collective>(step.action);
  if (collective.kind == Collective::Kind::kPermute) return Permute(step, addresses);

  const Dims& group = collective.groups.groups()[collective.groups.PlaceOf(device_).group];
  MESHLOOM_ASSIGN(const Notices peers, Meet(step, group, group, addresses));
  for (size_t i = 0; i < collective.transfers.size(); ++i) {
    MESHLOOM_TRY(collective.ragged_lists ? PullRows(step, ragged, group, peers)
                                         : FirstRound(step, i, group, peers));
  }
  if (collective.kind == Collective::Kind::kAllReduce) {
    MESHLOOM_TRY(Meet(step, group, group, {}).status());
    for (size_t i = 0; i < collective.transfers.size(); ++i) {
      MESHLOOM_TRY(GatherSlices(step, i, group, peers));
    }
  }
  return Meet(step, group, group, {}).status();
}

}  // namespace meshloom::gpu
