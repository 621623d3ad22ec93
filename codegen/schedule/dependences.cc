#include "codegen/schedule/dependences.h"

#include <algorithm>
#include <map>

#include <absl/container/flat_hash_map.h>

#include "runtime/host/overlap.h"

namespace meshloom {
namespace {

// A write that finds more accesses than this in a buffer's history waits for them all and stands in
// for them from then on, which keeps the search linear.
constexpr size_t kLongestHistory = 256;

// The accesses to a buffer since it was last written whole.
struct History {
  std::vector<std::pair<int, View>> reads;
  std::vector<std::pair<int, View>> writes;

  bool is_full() const { return reads.size() + writes.size() > kLongestHistory; }
};

View WholeOf(BufferId buffer, const HostProgram& program) {
  return {buffer, ElementType::kU8, 0, {program.buffers[buffer].bytes}, {1}};
}

bool HasOpaqueEffects(const Step& step) {
  bool opaque = false;
  ForEachNestedStep(
      step, [&](const Step& each) { opaque |= std::holds_alternative<CustomCall>(each.action); });
  return opaque;
}

}  // namespace

void ForEachMutableView(Step& step, absl::Span<const Kernel> kernels,
                        absl::FunctionRef<void(View&)> visit) {
  ForEachView(step, kernels, [&](const View& view, Access) { visit(const_cast<View&>(view)); });
}

std::vector<ViewAccess> AccessesOf(const Step& step, const HostProgram& program) {
  std::vector<ViewAccess> accesses;
  if (!std::holds_alternative<Loop>(step.action) && !std::holds_alternative<Branch>(step.action)) {
    ForEachView(step, program.kernels, [&](const View& view, Access access) {
      accesses.push_back({view, access != Access::kRead});
    });
    return accesses;
  }
  std::map<BufferId, bool> written;
  ForEachNestedStep(step, [&](const Step& inner) {
    ForEachView(inner, program.kernels, [&](const View& view, Access access) {
      written[view.buffer] |= access != Access::kRead;
    });
  });
  for (const auto& [buffer, writes] : written) {
    accesses.push_back({WholeOf(buffer, program), writes});
  }
  return accesses;
}

std::vector<std::vector<int>> Predecessors(const Block& block, const HostProgram& program) {
  std::vector<std::vector<int>> predecessors(block.size());
  absl::flat_hash_map<BufferId, History> histories;
  int last_opaque = -1;
  for (int i = 0; i < block.size(); ++i) {
    std::vector<int>& found = predecessors[i];
    std::vector<ViewAccess> accesses = AccessesOf(block[i], program);
    for (auto& [view, writes] : accesses) {
      const History& history = histories[view.buffer];
      if (writes && history.is_full()) view = WholeOf(view.buffer, program);
      for (const auto* earlier : {&history.writes, &history.reads}) {
        for (const auto& [step, touched] : *earlier) {
          if (MayOverlap(view, touched)) found.push_back(step);
        }
        if (!writes) break;
      }
    }
    for (const auto& [view, writes] : accesses) {
      History& history = histories[view.buffer];
      if (writes && view.byte_size() == program.buffers[view.buffer].bytes) history = {};
      (writes ? history.writes : history.reads).emplace_back(i, view);
    }
    if (HasOpaqueEffects(block[i])) {
      if (last_opaque >= 0) found.push_back(last_opaque);
      last_opaque = i;
    }
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
  }
  return predecessors;
}

}  // namespace meshloom
