#include "backend_gpu/runtime/graphs.h"

#include <algorithm>

#include "backend_gpu/runtime/collectives/turn.h"

namespace meshloom::gpu {
namespace {

constexpr size_t kMaxEntries = 4;

}  // namespace

bool CanReplay(const HostProgram& program) {
  bool can = true;
  ForEachStep(program.steps, [&](const Step& step) {
    const auto* loop = std::get_if<Loop>(&step.action);
    can = can && (loop == nullptr || loop->trips) && !std::holds_alternative<Branch>(step.action) &&
          !std::holds_alternative<Collective>(step.action) &&
          !std::holds_alternative<CustomCall>(step.action);
  });
  return can;
}

absl::StatusOr<Owned<CUgraphExec>> Graphs::Capture(absl::FunctionRef<absl::Status()> issue) {
  const Turn turn;
  const auto order = [&](Stream first, Stream then) -> absl::Status {
    MESHLOOM_ASSIGN(const Owned<CUevent> event, queues_.Mark(first));
    return queues_.Wait(then, event.get());
  };
  CUstream origin = queues_.stream(Stream::kCompute);
  // The global mode would forbid the other devices' threads to synchronize meanwhile.
  MESHLOOM_TRY(MESHLOOM_CU(cuStreamBeginCapture, origin, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  absl::Status status;
  for (const Stream link : kLinkStreams) status.Update(order(Stream::kCompute, link));
  if (status.ok()) status = issue();
  for (const Stream link : kLinkStreams) status.Update(order(link, Stream::kCompute));
  CUgraph graph = nullptr;
  status.Update(MESHLOOM_CU(cuStreamEndCapture, origin, &graph));

  CUgraphExec executable = nullptr;
  if (status.ok()) {
    status = MESHLOOM_CU(cuGraphInstantiateWithFlags, &executable, graph,
                         CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
  }
  if (graph != nullptr) Use<DriverApi>().cuGraphDestroy(graph);
  MESHLOOM_TRY(status);
  return queues_.gpu().Own(executable, Use<DriverApi>().cuGraphExecDestroy);
}

absl::Status Graphs::Enqueue(absl::Span<std::byte* const> buffers, int64_t generation,
                             absl::FunctionRef<absl::Status()> issue) {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
    return known.generation == generation && known.buffers == buffers;
  });
  if (entry == entries_.end()) {
    if (entries_.size() == kMaxEntries) entries_.pop_front();
    entries_.push_back({{buffers.begin(), buffers.end()}, generation});
    return issue();
  }
  if (entry->graph == nullptr) {
    MESHLOOM_ASSIGN(entry->graph, Capture(issue));
  }
  return MESHLOOM_CU(cuGraphLaunch, entry->graph.get(), queues_.stream(Stream::kCompute));
}

}  // namespace meshloom::gpu
