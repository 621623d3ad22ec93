// Creating, asking about and destroying communicators.
#include <cstdlib>
#include <memory>

#include <nccl.h>

#include "tests/emulator/nccl/communicator.h"
#include "tests/emulator/nccl/wire.h"

using namespace meshloom::emulator;
using namespace meshloom::emulator::nccl;

namespace {

// Checks a configuration, which may be null, and says whether calls are to block.
bool Blocks(const ncclConfig_t* config, bool inherited) {
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING")) return *forced == '1';
  if (config == nullptr) return inherited;
  const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
  Require(config->magic == initial.magic, "the configuration lacks NCCL_CONFIG_INITIALIZER");
  const auto is_set = [](int field) { return field != NCCL_CONFIG_UNDEF_INT; };
  Require(!is_set(config->maxCTAs) || config->maxCTAs > 0, "maxCTAs must be positive");
  Require(!is_set(config->minCTAs) || (config->minCTAs > 0 && config->minCTAs <= config->maxCTAs),
          "minCTAs must be positive, and needs a maxCTAs that is no smaller");
  return config->blocking != 0;
}

void RequireContext() {
  Require(Machine::CurrentContexts().depth > 0,
          "no context is current, so NCCL would make one on GPU 0");
}

void Stop(Machine& machine, Rank& rank) {
  rank.aborted = true;
  ReleaseAborted(machine, rank);
  machine.ForgetCollectives(rank.gpu);
}

void Remove(Machine& machine, ncclComm_t handle) {
  RequireContext();
  const int gpu = TheLibrary().ranks.Remove(handle)->gpu;
  if (machine.sticky_error() == CUDA_SUCCESS) machine.ReleaseContext(gpu);
}

}  // namespace

namespace meshloom::emulator::nccl {

Library& TheLibrary() {
  static Library& library = *new Library;
  return library;
}

ncclResult_t EnterNccl(const char* function, absl::FunctionRef<void(Machine&)> body) {
  switch (Enter(function, body)) {
    case CUDA_SUCCESS:
      return ncclSuccess;
    case CUDA_ERROR_NOT_READY:
      return ncclInProgress;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
      return ncclInvalidArgument;
    case CUDA_ERROR_NOT_PERMITTED:
      return ncclInvalidUsage;
    default:
      return ncclUnhandledCudaError;
  }
}

std::shared_ptr<Rank> OwnRank(ncclComm_t handle) {
  std::shared_ptr<Rank> rank = TheLibrary().ranks.Get(handle);
  if (rank->user.value_or(std::this_thread::get_id()) != std::this_thread::get_id()) {
    Fail(CUDA_ERROR_NOT_PERMITTED, "two threads use one communicator at once");
  }
  return rank;
}

std::shared_ptr<Rank> IdleRank(ncclComm_t handle) {
  std::shared_ptr<Rank> rank = OwnRank(handle);
  if (!rank->pending.empty() || !rank->communicator->complete()) {
    Fail(CUDA_ERROR_NOT_PERMITTED, "an earlier call on the communicator is still in progress");
  }
  return rank;
}

}  // namespace meshloom::emulator::nccl

ncclResult_t ncclGetVersion(int* version) {
  return EnterNccl(__func__, [&](Machine&) { Pointee(version) = NCCL_VERSION_CODE; });
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {"no error",       "CUDA error",       "system error",
                                    "internal error", "invalid argument", "invalid usage",
                                    "remote error",   "in progress"};
  return result >= 0 && result < ncclNumResults ? kTexts[result] : "unknown result";
}

const char* ncclGetLastError(ncclComm_t /*handle*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return EnterNccl(__func__, [&](Machine&) { Pointee(id) = NewUniqueId(); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int index,
                                    ncclConfig_t* config) {
  return EnterNccl(__func__, [&](Machine& machine) {
    const int gpu = machine.CurrentGpu();
    machine.ForbidDuringCapture();
    machine.ForbidDuringCollective(gpu);
    Require(index >= 0 && index < size, "there is no rank ", index, " among ", size);
    const std::shared_ptr<Communicator> communicator = OpenCommunicator(id, size);
    const auto rank = std::make_shared<Rank>(
        Rank{.index = index, .gpu = gpu, .blocking = Blocks(config, /*inherited=*/true)});
    Join(machine, communicator, rank);
    Publish(*communicator, {.kind = Message::kJoin, .rank = index, .size = size, .gpu = gpu});
    Pointee(handle) = TheLibrary().ranks.Add(rank);
    Submit(machine, rank, {[communicator] { return communicator->complete(); }, [] {}});
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int index) {
  return ncclCommInitRankConfig(handle, size, id, index, nullptr);
}

ncclResult_t ncclCommInitAll(ncclComm_t* handles, int size, const int* gpus) {
  return EnterNccl(__func__, [&](Machine& machine) {
    Require(handles != nullptr && size > 0, "there must be at least one rank");
    const auto communicator = AddCommunicator(size, NextHandle(), /*log=*/-1);
    for (int index = 0; index < size; ++index) {
      const int gpu = gpus == nullptr ? index : gpus[index];
      Require(gpu >= 0 && gpu < machine.settings.gpus, "there is no GPU ", gpu);
      machine.ForbidDuringCollective(gpu);
      const auto rank = std::make_shared<Rank>(Rank{.index = index, .gpu = gpu});
      Join(machine, communicator, rank);
      handles[index] = TheLibrary().ranks.Add(rank);
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key, ncclComm_t* child_handle,
                           ncclConfig_t* config) {
  return EnterNccl(__func__, [&](Machine& machine) {
    const std::shared_ptr<Rank> rank = IdleRank(handle);
    const std::shared_ptr<Communicator> parent = rank->communicator;
    machine.ForbidDuringCollective(rank->gpu);
    Require(color >= NCCL_SPLIT_NOCOLOR, "a colour cannot be negative");
    Pointee(child_handle) = nullptr;
    const auto child =
        std::make_shared<Rank>(Rank{.gpu = rank->gpu, .blocking = Blocks(config, rank->blocking)});
    const size_t split = rank->splits;
    Publish(*parent, {.kind = Message::kSplit, .rank = rank->index, .color = color, .key = key});
    RequestSplit(machine, *rank, {color, key, child});
    const auto all_asked = [=] { return parent->splits[split].size() == parent->size(); };
    Submit(machine, rank, {all_asked, [=] {
                             if (color == NCCL_SPLIT_NOCOLOR) return;
                             *child_handle = TheLibrary().ranks.Add(child);
                           }});
  });
}

// On a non-blocking communicator, this is also when calls in progress take effect.
ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  return EnterNccl(__func__, [&](Machine& machine) {
    Rank& rank = *OwnRank(handle);
    while (!rank.pending.empty() && rank.pending.front().ready() && !machine.OneIn(4)) {
      const Pending pending = std::move(rank.pending.front());
      rank.pending.pop_front();
      pending.complete();
      if (rank.pending.empty()) rank.user.reset();
    }
    Pointee(state) = machine.sticky_error() != CUDA_SUCCESS    ? ncclUnhandledCudaError
                     : rank.communicator->error != ncclSuccess ? rank.communicator->error
                     : rank.pending.empty()                    ? ncclSuccess
                                                               : ncclInProgress;
  });
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  return EnterNccl(__func__,
                   [&](Machine&) { Pointee(count) = IdleRank(handle)->communicator->size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* index) {
  return EnterNccl(__func__, [&](Machine&) { Pointee(index) = IdleRank(handle)->index; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* gpu) {
  return EnterNccl(__func__, [&](Machine&) { Pointee(gpu) = IdleRank(handle)->gpu; });
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  return EnterNccl(__func__, [&](Machine& machine) {
    const std::shared_ptr<Rank> rank = IdleRank(handle);
    RequireContext();
    Submit(machine, rank,
           {[] { return true; }, [&machine, rank] { machine.Synchronize(rank->last); }});
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return EnterNccl(__func__, [&](Machine& machine) {
    if (handle == nullptr) return;
    machine.Synchronize(IdleRank(handle)->last);
    Remove(machine, handle);
  });
}

ncclResult_t ncclCommRevoke(ncclComm_t handle, int /*flags*/) {
  return EnterNccl(__func__,
                   [&](Machine& machine) { Stop(machine, *TheLibrary().ranks.Get(handle)); });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return EnterNccl(__func__, [&](Machine& machine) {
    if (handle == nullptr) return;
    const std::shared_ptr<Rank> rank = TheLibrary().ranks.Get(handle);
    const bool is_blocked_in = rank->blocking && rank->user && !rank->aborted;
    Stop(machine, *rank);
    if (is_blocked_in)
      Fail(CUDA_ERROR_NOT_PERMITTED, "another thread is still inside a call on it");
    Remove(machine, handle);
  });
}
