// Collectives, from a thread for each GPU.
#include <cstdlib>
#include <thread>

#include <gmock/gmock.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/emulator/core/machine.h"
#include "tests/emulator/harness.h"

namespace meshloom::emulator {
namespace {

using testing::ElementsAre;

// One rank. Element i of its source is 10 * rank + i.
struct Member {
  ncclResult_t Sum(size_t count = 4) const {
    return ncclAllReduce(source, result, count, ncclFloat, ncclSum, comm, stream);
  }
  void Send(int peer) const { ncclSend(source, 4, ncclFloat, peer, comm, stream); }
  void Receive(int peer) const { ncclRecv(result, 4, ncclFloat, peer, comm, stream); }

  // Sends to the next rank and receives from the one before.
  ncclResult_t Rotate(int size) const {
    ncclGroupStart();
    Send((rank + 1) % size);
    Receive((rank + size - 1) % size);
    return ncclGroupEnd();
  }

  ncclResult_t Settle() const {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) {
      ncclCommGetAsyncError(comm, &state);
      std::this_thread::yield();
    }
    return state;
  }

  // The same rank in a second communicator, with a stream and a result of its own.
  Member Twin() const {
    Member twin = {rank, nullptr, NewStream(), source, result + 4};
    ncclCommSplit(comm, 0, rank, &twin.comm, nullptr);
    return twin;
  }

  std::vector<float> Result(size_t count = 4) const {
    Settle();
    return Download<float>(reinterpret_cast<CUdeviceptr>(result), count);
  }

  int rank;
  ncclComm_t comm;
  CUstream stream;
  float* source;
  float* result;
};

using Program = std::function<void(const Member&)>;

void RunRank(int rank, int size, ncclUniqueId id, const Program& program, bool blocking) {
  UseGpu(rank);
  const float base = 10.0f * rank;
  const CUdeviceptr source = Upload<float>({base, base + 1, base + 2, base + 3});
  Member member = {rank, nullptr, NewStream(), static_cast<float*>(Pointer(source)),
                   static_cast<float*>(Pointer(Allocate(64)))};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  EXPECT_EQ(ncclCommInitRankConfig(&member.comm, size, id, rank, &config),
            blocking ? ncclSuccess : ncclInProgress);
  EXPECT_EQ(member.Settle(), ncclSuccess);
  program(member);
}

void OnRanks(int size, const Program& program, bool blocking = true) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back(RunRank, rank, size, id, program, blocking);
  }
}

// Ranks 0 and 1 run in this process, which must be fresh, and the others in a process each.
void AcrossProcesses(int size, const Program& program) {
  int channel[2];
  ASSERT_EQ(pipe(channel), 0);
  ncclUniqueId id;
  for (int rank = 2; rank < size; ++rank) {
    if (fork() != 0) continue;
    if (read(channel[0], &id, sizeof(id)) == sizeof(id)) RunRank(rank, size, id, program, false);
    std::exit(testing::Test::HasFailure());
  }
  ncclGetUniqueId(&id);
  for (int rank = 2; rank < size; ++rank) ASSERT_EQ(write(channel[1], &id, sizeof(id)), sizeof(id));
  std::jthread second(RunRank, 1, size, id, program, true);
  RunRank(0, size, id, program, true);
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
}

void RunEachCollective(const Member& m) {
  const float r = m.rank;
  m.Sum();
  EXPECT_THAT(m.Result(), ElementsAre(60, 64, 68, 72));
  ncclAllGather(m.source + 1, m.result, 1, ncclFloat, m.comm, m.stream);
  EXPECT_THAT(m.Result(), ElementsAre(1, 11, 21, 31));
  ncclReduceScatter(m.source, m.result, 1, ncclFloat, ncclMax, m.comm, m.stream);
  EXPECT_THAT(m.Result(1), ElementsAre(30 + r));
  ncclAlltoAll(m.source, m.result, 1, ncclFloat, m.comm, m.stream);
  EXPECT_THAT(m.Result(), ElementsAre(r, 10 + r, 20 + r, 30 + r));
  ncclBroadcast(m.source, m.result, 2, ncclFloat, 2, m.comm, m.stream);
  EXPECT_THAT(m.Result(2), ElementsAre(20, 21));
  m.Rotate(4);
  EXPECT_THAT(m.Result(1), ElementsAre((m.rank + 3) % 4 * 10));
}

void SplitFiveRanks(const Member& m) {
  Member child = m;
  ncclCommSplit(m.comm, m.rank == 4 ? NCCL_SPLIT_NOCOLOR : m.rank % 2, -m.rank, &child.comm,
                nullptr);
  m.Settle();
  ASSERT_EQ(child.comm == nullptr, m.rank == 4);
  if (child.comm == nullptr) return;
  ncclAllGather(m.source, m.result, 1, ncclFloat, child.comm, m.stream);
  EXPECT_THAT(child.Result(2), ElementsAre(20 + m.rank % 2 * 10, m.rank % 2 * 10));
}

TEST(Nccl, ComputesEachCollectiveAndCountsItsBytes) {
  const GpuCounts before = TheMachine().report.gpus[0];
  OnRanks(4, RunEachCollective);
  const GpuCounts after = TheMachine().report.gpus[0];
  EXPECT_EQ(after.collectives - before.collectives, 6);
  EXPECT_EQ(after.sent_bytes - before.sent_bytes, 24 + 12 + 12 + 12 + 8 + 16);
}

TEST(Nccl, SplitsByColourAndOrdersByKey) { OnRanks(5, SplitFiveRanks); }

TEST(Nccl, WorksAcrossProcesses) {
  ExpectInNewProcess([] { AcrossProcesses(4, RunEachCollective); }, 0, "^$");
  ExpectInNewProcess([] { AcrossProcesses(5, SplitFiveRanks); }, 0, "^$");
}

TEST(Nccl, CatchesAMismatchAcrossProcesses) {
  const auto program = [](const Member& m) {
    m.Sum(m.rank == 2 ? 3 : 4);
    m.Result();
  };
  ExpectInNewProcess([&] { AcrossProcesses(3, program); }, kViolationExitStatus,
                     "mismatched calls");
}

TEST(Nccl, LetsOneThreadDriveAllRanksInAGroup) {
  CUdeviceptr data[2];
  ncclComm_t comms[2];
  for (const int gpu : {0, 1}) {
    UseGpu(gpu);
    data[gpu] = Upload<int8_t>({static_cast<int8_t>(gpu == 0 ? -5 : 3)});
  }
  ASSERT_EQ(ncclCommInitAll(comms, 2, nullptr), ncclSuccess);
  ncclGroupStart();
  for (const int gpu : {0, 1}) {
    ncclAllReduce(Pointer(data[gpu]), Pointer(data[gpu]), 1, ncclInt8, ncclMin, comms[gpu],
                  nullptr);
  }
  EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
  EXPECT_THAT(Download<int8_t>(data[1], 1), ElementsAre(-5));
  for (const ncclComm_t comm : comms) ncclCommDestroy(comm);
}

TEST(Nccl, ReplaysNonBlockingCallsFromAGraph) {
  const auto program = [](const Member& m) {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    cuStreamBeginCapture(m.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    ncclAllReduce(m.source, m.source, 4, ncclFloat, ncclSum, m.comm, m.stream);
    m.Settle();
    m.Rotate(2);
    m.Settle();
    cuStreamEndCapture(m.stream, &graph);
    cuGraphInstantiate(&executable, graph, 0);
    for (int i = 0; i < 3; ++i) cuGraphLaunch(executable, m.stream);
    EXPECT_THAT(m.Result(), ElementsAre(40, 48, 56, 64));
  };
  OnRanks(2, program, /*blocking=*/false);
}

TEST(Nccl, HangsOnRequestUntilAborted) {
  const auto program = [](const Member& m) {
    m.Sum();
    EXPECT_EQ(cuStreamSynchronize(m.stream), CUDA_SUCCESS);
    m.Sum();
    for (int i = 0; i < 100; ++i) EXPECT_EQ(cuStreamQuery(m.stream), CUDA_ERROR_NOT_READY);
    ncclCommAbort(m.comm);
    EXPECT_EQ(cuStreamSynchronize(m.stream), CUDA_SUCCESS);
  };
  ExpectInNewProcess([&] { OnRanks(2, program); }, 0, "^$", "HANG=2");
}

TEST(Nccl, ReportsAnAsynchronousErrorOnRequest) {
  const auto program = [](const Member& m) {
    m.Sum();
    while (m.Settle() == ncclSuccess) EXPECT_EQ(cuStreamQuery(m.stream), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(m.Settle(), ncclSystemError);
  };
  ExpectInNewProcess([&] { OnRanks(2, program); }, 0, "^$", "ASYNC_ERROR=1");
}

// Runs `program` on two ranks that have already made their connections.
Fault OnTwo(const char* name, const char* pattern, void (*program)(const Member&),
            const char* setting = "") {
  const auto each = [=](const Member& m) {
    m.Sum();
    m.Rotate(2);
    cuCtxSynchronize();
    program(m);
    cuCtxSynchronize();
  };
  return {name, pattern, [=] { OnRanks(2, each); }, setting};
}

const Fault kNcclFaults[] = {
    OnTwo("CountsDiffer", "mismatched calls", [](const Member& m) { m.Sum(3 + m.rank); }),
    OnTwo("KindsDiffer", "mismatched calls.*ncclAllGather",
          [](const Member& m) {
            m.rank == 0 ? m.Sum(1)
                        : ncclAllGather(m.source, m.result, 1, ncclFloat, m.comm, m.stream);
          }),
    OnTwo("SendAndReceiveDiffer", "mismatched calls.*ncclRecv",
          [](const Member& m) {
            if (m.rank == 0) return m.Send(1);
            ncclRecv(m.result, 4, ncclInt, 0, m.comm, m.stream);
          }),
    OnTwo("UngroupedExchange", "deadlock; GPU . waits for GPU . in ncclSend",
          [](const Member& m) {
            m.Send(1 - m.rank);
            m.Receive(1 - m.rank);
          }),
    OnTwo("CommunicatorsInOppositeOrders", "deadlock; GPU",
          [](const Member& m) {
            Member twin = m.Twin();
            twin.stream = m.stream;
            twin.Sum();
            (m.rank == 0 ? m : twin).Sum();
            (m.rank == 0 ? twin : m).Sum();
          }),
    {"ConcurrentCommunicators", "concurrent communicators",
     [] {
       OnRanks(1, [](const Member& m) {
         const Member twin = m.Twin();
         m.Sum();
         twin.Sum();
       });
     }},
    OnTwo(
        "RankNeverCalls", "deadlock.*stuck in ncclAllReduce",
        [](const Member& m) {
          if (m.rank == 0) m.Sum();
        },
        "TIMEOUT=2"),
    OnTwo("AllocationDuringCollective", "cuMemAlloc.*hidden synchronisation",
          [](const Member& m) {
            m.Sum();
            Allocate(4);
          }),
    OnTwo("BuffersOverlap", "not in the way that means in place",
          [](const Member& m) {
            ncclAllGather(m.result + 1, m.result, 2, ncclFloat, m.comm, m.stream);
          }),
    OnTwo("BufferOverrun", "out-of-bounds", [](const Member& m) { m.Sum(5); }),
    OnTwo("ReceiveIntoWhatIsSent", "race in a group",
          [](const Member& m) {
            Member aliased = m;
            aliased.result = m.source;
            aliased.Rotate(2);
          }),
    OnTwo("ResultUsedWithoutWaiting", "race between streams",
          [](const Member& m) {
            m.Sum();
            cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(m.result), 0, 1, NewStream());
          }),
    OnTwo("RecordInsideGroup", "race between streams",
          [](const Member& m) {
            const CUstream other = NewStream();
            ncclGroupStart();
            m.Sum();
            cuStreamWaitEvent(other, Record(m.stream), 0);
            ncclGroupEnd();
            cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(m.result), 0, 1, other);
          }),
    OnTwo("LoneSendToSelf", "same group", [](const Member& m) { m.Send(m.rank); }),
    OnTwo("StreamOfAnotherGpu", "wrong context",
          [](const Member& m) {
            UseGpu(2);
            ncclAllReduce(m.source, m.result, 1, ncclFloat, ncclSum, m.comm, NewStream());
          }),
    {"RecordWhileInProgress", "poll ncclCommGetAsyncError",
     [] {
       const auto program = [](const Member& m) {
         while (m.Sum() == ncclSuccess) {
         }
         Record(m.stream);
       };
       OnRanks(1, program, /*blocking=*/false);
     }},
    OnTwo("AskedWhileAnotherThreadCalls", "two threads use one communicator",
          [](const Member& m) {
            ncclGroupStart();
            m.Sum();
            std::jthread([&] {
              ncclResult_t state = ncclSuccess;
              ncclCommGetAsyncError(m.comm, &state);
            }).join();
            ncclGroupEnd();
          }),
    OnTwo("DestroyedWithoutAContext", "NCCL would make one on GPU 0",
          [](const Member& m) { std::jthread(ncclCommDestroy, m.comm).join(); }),
    {"FirstSumBehindAProduct", "hidden synchronisation",
     [] {
       OnRanks(3, [](const Member& m) {
         ncclAllReduce(m.source, m.result, 4, ncclFloat, ncclProd, m.comm, m.stream);
         m.Sum();
       });
     }},
    {"TwoRanksOnOneGpu", "two ranks",
     [] {
       ncclComm_t comms[2];
       const int gpus[] = {0, 0};
       ncclCommInitAll(comms, 2, gpus);
     }},
};

PLANT_FAULTS(Nccl, kNcclFaults);

}  // namespace
}  // namespace meshloom::emulator
