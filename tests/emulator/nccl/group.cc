// Calls on the host: groups, connections, and calls that return before they take effect.
#include <algorithm>

#include "tests/emulator/nccl/communicator.h"
#include "tests/emulator/nccl/wire.h"

namespace meshloom::emulator::nccl {
namespace {

// A call outside a group is a group of one.
struct Group {
  struct Step {
    std::shared_ptr<Rank> rank;
    Pending pending;
  };

  int depth = 0;
  std::vector<Call> calls;
  std::vector<Step> steps;
};

// A pointer, which has no destructor: the program's statics may call in at exit.
thread_local Group* open_group = nullptr;

// Asks for the call's connection, and returns a test of whether all parties have.
std::function<bool()> Connect(const Call& call) {
  const std::shared_ptr<Communicator> communicator = call.rank->communicator;
  const int rank = call.rank->index;
  const auto ask = [&](Call::Kind kind, int peer) {
    if (!communicator->connecting.emplace(kind, rank, peer).second) return;
    Publish(*communicator, {.kind = Message::kConnect, .rank = rank, .call = kind, .peer = peer});
  };
  if (!call.is_collective()) {
    ask(call.kind, call.peer);
    const Call::Kind opposite = call.kind == Call::kSend ? Call::kRecv : Call::kSend;
    return
        [=, peer = call.peer] { return communicator->connecting.contains({opposite, peer, rank}); };
  }
  // All collectives share one ring.
  ask(Call::kAllReduce, 0);
  return [=] {
    for (int other = 0; other < communicator->size(); ++other) {
      if (!communicator->connecting.contains({Call::kAllReduce, other, 0})) return false;
    }
    return true;
  };
}

// The NVSwitch adds up some types, and takes maxima and minima of fewer. The first such call of a
// communicator allocates the memory that the switch maps.
void ConnectSwitch(const Machine& machine, const Call& call) {
  const Architecture& arch = machine.settings.arch;
  const Element element = call.element();
  const bool wide_float = element.kind == Element::kFloat && element.bytes >= 4;
  const bool in_switch = arch.has_nvlink && arch.sm >= 90 && call.reduces() &&
                         call.rank->communicator->size() > 2 && element.bytes > 1 &&
                         (call.reduction == ncclSum || (call.reduction != ncclProd && !wide_float));
  if (in_switch && !std::exchange(call.rank->uses_switch, true)) {
    machine.ForbidDuringCollective(call.rank->gpu);
  }
}

void RequireSelfSendsReceived(const std::vector<Call>& calls) {
  std::map<const Rank*, int> balance;
  for (const Call& call : calls) {
    if (call.is_collective() || call.peer != call.rank->index) continue;
    balance[call.rank.get()] += call.kind == Call::kSend ? 1 : -1;
  }
  for (const auto& [rank, unmatched] : balance) {
    if (unmatched == 0) continue;
    Fail(CUDA_ERROR_NOT_PERMITTED, "a send to the same rank needs its receive in the same group");
  }
}

// A batch runs on its first stream, and joins any others before and after.
void Enqueue(Machine& machine, const std::vector<Call>& calls) {
  Stream& first = *calls[0].stream;
  std::vector<Stream*> others;
  for (const Call& call : calls) {
    call.stream->awaits_nccl = false;
    if (call.stream->capture != first.capture) {
      Fail(CUDA_ERROR_NOT_PERMITTED, "a group mixes streams that are not in the same capture");
    }
    if (call.stream != &first && std::ranges::count(others, call.stream) == 0) {
      others.push_back(call.stream);
    }
  }
  const auto join = [&](Stream& waiter, Stream& awaited) {
    const OperationPtr record = machine.Enqueue(awaited, {.name = "record"});
    if (record == nullptr) {
      waiter.AddNode({.name = "wait"}, {awaited.last_node});
    } else {
      machine.Enqueue(waiter, {.name = "wait"}, {record});
    }
  };
  for (Stream* other : others) join(first, *other);
  machine.Enqueue(first, BatchTask(machine, calls));
  for (Stream* other : others) join(*other, first);
}

// One step for each GPU, which enqueues its calls once they are connected.
void PlanBatches(Machine& machine, Group& group) {
  RequireSelfSendsReceived(group.calls);
  std::map<int, std::vector<Call>> by_gpu;
  for (const Call& call : group.calls) by_gpu[call.rank->gpu].push_back(call);
  for (const auto& entry : by_gpu) {
    const std::vector<Call>& calls = entry.second;
    std::vector<std::function<bool()>> connections;
    for (const Call& call : calls) {
      ConnectSwitch(machine, call);
      connections.push_back(Connect(call));
      call.stream->awaits_nccl = true;
    }
    const auto connected = [connections] {
      return std::ranges::all_of(connections, [](const auto& test) { return test(); });
    };
    group.steps.push_back(
        {calls[0].rank, {connected, [&machine, calls] { Enqueue(machine, calls); }}});
  }
}

}  // namespace

void BeginGroup() {
  if (open_group == nullptr) open_group = new Group;
  ++open_group->depth;
}

void EndGroup(Machine& machine) {
  if (open_group == nullptr) Fail(CUDA_ERROR_NOT_PERMITTED, "no group has been started");
  if (--open_group->depth > 0) return;
  const std::unique_ptr<Group> group(std::exchange(open_group, nullptr));
  if (!group->calls.empty() && !group->steps.empty()) {
    Fail(CUDA_ERROR_NOT_PERMITTED, "a group mixes initialisation and communication");
  }
  const bool communicates = group->steps.empty();
  PlanBatches(machine, *group);
  machine.NoteProgress();

  bool in_progress = false;
  for (const Group::Step& step : group->steps) {
    Rank& rank = *step.rank;
    if (!rank.blocking) ++machine.report.gpus[rank.gpu].nccl_threads;
    if (rank.blocking) {
      machine.Await([&] { return rank.aborted || step.pending.ready(); });
      if (rank.aborted) throw Refusal{CUDA_ERROR_UNKNOWN};
      step.pending.complete();
    } else if (communicates && step.pending.ready() && !machine.OneIn(4)) {
      step.pending.complete();
    } else {
      rank.pending.push_back(step.pending);
      in_progress = true;
    }
  }
  for (const Call& call : group->calls) {
    if (call.rank->pending.empty()) call.rank->user.reset();
  }
  if (in_progress) throw Refusal{CUDA_ERROR_NOT_READY};
}

void Submit(Machine& machine, Call call) {
  Validate(machine, call);
  BeginGroup();
  call.rank->user = std::this_thread::get_id();
  open_group->calls.push_back(std::move(call));
  EndGroup(machine);
}

void Submit(Machine& machine, std::shared_ptr<Rank> rank, Pending management) {
  BeginGroup();
  open_group->steps.push_back({std::move(rank), std::move(management)});
  EndGroup(machine);
}

}  // namespace meshloom::emulator::nccl
