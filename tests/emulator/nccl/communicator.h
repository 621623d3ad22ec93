// NCCL's communicators, and the calls made on them.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include <absl/functional/function_ref.h>
#include <nccl.h>

#include "tests/emulator/core/elements.h"
#include "tests/emulator/core/machine.h"

namespace meshloom::emulator::nccl {

struct Rank;
struct Batch;

// One call by one rank. `count` is the number that the caller passed.
struct Call {
  enum Kind {
    kAllReduce,
    kAllGather,
    kReduceScatter,
    kAllToAll,
    kBroadcast,
    kReduce,
    kSend,
    kRecv
  };

  bool is_collective() const { return kind != kSend && kind != kRecv; }
  bool reduces() const { return kind == kAllReduce || kind == kReduceScatter || kind == kReduce; }
  Element element() const;
  uint64_t count_bytes() const { return count * element().bytes; }
  uint64_t source_bytes() const;
  uint64_t destination_bytes() const;
  uint64_t sent_bytes() const;
  std::string Describe() const;

  Kind kind;
  uint64_t count = 0;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int peer = 0;  // Or the root.
  uint64_t source = 0;
  uint64_t destination = 0;
  std::shared_ptr<Rank> rank;
  Stream* stream = nullptr;
};

// A call that has reached the front of its stream and waits for its partners.
struct Arrival {
  Call call;
  std::shared_ptr<Batch> batch;  // Null if the rank is in another process.
  std::vector<uint8_t> payload;  // Then this is its source buffer.
};

// What the ranks of one communicator share.
struct Communicator {
  int size() const { return static_cast<int>(ranks.size()); }
  bool complete() const { return joined == size(); }
  bool spans_processes() const { return remote_ranks > 0 && remote_ranks < joined; }

  std::vector<std::shared_ptr<Rank>> ranks;  // Null until they join.
  uint64_t key = 0;                          // The same in every process.
  int log = -1;                              // See wire.h.
  int remote_ranks = 0;
  int joined = 0;
  ncclResult_t error = ncclSuccess;
  // Calls match in order: collectives by rank, and sends and receives by (sender, receiver).
  std::map<int, std::deque<Arrival>> collectives;
  std::map<std::pair<int, int>, std::deque<Arrival>> sends;
  std::map<std::pair<int, int>, std::deque<Arrival>> receives;
  // Connections are made on first use. Each entry is a (kind, rank, peer) that has asked for one.
  std::set<std::tuple<Call::Kind, int, int>> connecting;

  struct SplitRequest {
    int color;
    int key;
    std::shared_ptr<Rank> child;
  };
  std::vector<std::map<int, SplitRequest>> splits;  // For each split, by parent rank.
};

// The rest of a call that returned before it had taken effect.
struct Pending {
  std::function<bool()> ready;
  std::function<void()> complete;
};

// What an ncclComm_t stands for.
struct Rank {
  std::shared_ptr<Communicator> communicator;
  int index = 0;
  int gpu = 0;
  bool blocking = true;
  bool remote = false;
  bool aborted = false;
  int splits = 0;
  // The thread that has a call on it under way: in an open group, blocked, or in progress.
  std::optional<std::thread::id> user;
  bool uses_switch = false;
  std::deque<Pending> pending;
  OperationPtr last;
};

// The calls of one group on one GPU, while they run. They are a single kernel on a real GPU.
struct Batch {
  OperationPtr operation;
  std::vector<Call> calls;
  size_t unfinished = 0;
  Clock learned;  // What had finished on the ranks whose data it received.
};

struct Library {
  Handles<ncclComm_t, Rank> ranks{"communicator"};
  std::map<uint64_t, std::shared_ptr<Communicator>> communicators;  // By key.
  std::shared_ptr<Batch> running[kMaxGpus];
  OperationPtr last_started[kMaxGpus];
  int batches_on_first_gpu = 0;
};

Library& TheLibrary();

// As Enter, with NCCL's result codes. A Refusal with CUDA_ERROR_NOT_READY is ncclInProgress.
ncclResult_t EnterNccl(const char* function, absl::FunctionRef<void(Machine&)> body);

// The rank behind a handle, which no other thread may be using.
std::shared_ptr<Rank> OwnRank(ncclComm_t handle);
// The same, and it must have no call in progress.
std::shared_ptr<Rank> IdleRank(ncclComm_t handle);

std::shared_ptr<Communicator> AddCommunicator(int size, uint64_t key, int log);
void Join(Machine& machine, const std::shared_ptr<Communicator>& communicator,
          const std::shared_ptr<Rank>& rank);
// Notes a rank's next ncclCommSplit. Once all have asked, each colour becomes a communicator.
void RequestSplit(Machine& machine, Rank& rank, Communicator::SplitRequest request);

// These take effect at once, or at the end of the calling thread's group.
void Submit(Machine& machine, Call call);
void Submit(Machine& machine, std::shared_ptr<Rank> rank, Pending management);
void BeginGroup();
void EndGroup(Machine& machine);

// Fails unless the call's arguments and buffers are valid.
void Validate(const Machine& machine, const Call& call);
// The task that runs the calls of one group on one GPU.
Task BatchTask(Machine& machine, std::vector<Call> calls);
// Queues a call for its partners, and completes it if they are all there.
void Arrive(Machine& machine, Arrival arrival);
// Ends the running batch, if it has calls of an aborted rank.
void ReleaseAborted(Machine& machine, const Rank& rank);

// Moves the data of matched calls, in rank order; a send is followed by its receive.
void Transfer(const std::vector<Arrival>& arrivals, std::vector<Footprint>& footprints);

}  // namespace meshloom::emulator::nccl
