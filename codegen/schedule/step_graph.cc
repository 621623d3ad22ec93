#include "codegen/schedule/step_graph.h"

#include <numeric>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "codegen/schedule/dependences.h"
#include "codegen/schedule/step_cost.h"
#include "runtime/host/steps.h"

namespace meshloom {

StepGraph BuildStepGraph(const Block& block, absl::Span<const BufferId> temporaries,
                         const HostProgram& program, const Target& target) {
  StepGraph graph = {.nodes = std::vector<StepGraph::Node>(block.size()),
                     .wait_seconds = WaitSeconds(target)};
  absl::flat_hash_map<BufferId, int> numbers;
  for (const BufferId buffer : temporaries) {
    numbers[buffer] = graph.temporaries.size();
    const Buffer& described = program.buffers[buffer];
    graph.temporaries.push_back({.buffer = buffer,
                                 .bytes = RoundUp(DeviceBytes(described), kBufferAlignment),
                                 .is_result = described.kind == Buffer::Kind::kResult});
  }
  std::vector<std::vector<int>> predecessors = Predecessors(block, program);
  for (int i = 0; i < block.size(); ++i) {
    StepGraph::Node& node = graph.nodes[i];
    node.cost = StepCost(block[i], program, target);
    node.stream = UsualStream(block[i]);
    const auto* copy = std::get_if<HostCopy>(&block[i].action);
    node.is_fetch = copy != nullptr && !program.OnHost(copy->to.buffer);
    node.predecessors = std::move(predecessors[i]);
    for (const int predecessor : node.predecessors)
      graph.nodes[predecessor].successors.push_back(i);
    for (const ViewAccess& access : AccessesOf(block[i], program)) {
      const auto found = numbers.find(access.view.buffer);
      if (found == numbers.end()) continue;
      std::vector<int>& users = graph.temporaries[found->second].users;
      if (!users.empty() && users.back() == i) continue;
      users.push_back(i);
      node.temporaries.push_back(found->second);
    }
  }
  return graph;
}

std::vector<int64_t> LiveBytes(const StepGraph& graph) {
  std::vector<int64_t> live(graph.nodes.size() + 1);
  for (const StepGraph::Temporary& temporary : graph.temporaries) {
    if (temporary.users.empty()) continue;
    live[temporary.users.front()] += temporary.bytes;
    if (!temporary.is_result) live[temporary.users.back() + 1] -= temporary.bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  live.pop_back();
  return live;
}

}  // namespace meshloom
