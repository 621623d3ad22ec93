#include "codegen/schedule/memory_outlook.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace meshloom {
namespace {

// Added to a step that has run, so that it is never the peak.
constexpr int64_t kGone = std::numeric_limits<int64_t>::min() / 2;

}  // namespace

MemoryOutlook::MemoryOutlook(const StepGraph& graph)
    : graph_(graph),
      new_bytes_(graph.nodes.size()),
      leaves_(std::bit_ceil(graph.nodes.size())),
      peaks_(2 * leaves_, kGone),
      added_(2 * leaves_) {
  for (const StepGraph::Temporary& temporary : graph.temporaries) {
    users_left_.push_back(temporary.users);
    for (const int user : temporary.users) new_bytes_[user] += temporary.bytes;
  }
  const std::vector<int64_t> live = LiveBytes(graph);
  for (size_t i = 0; i < live.size(); ++i)
    peaks_[leaves_ + i] = live[i] + graph.nodes[i].inner_bytes;
  for (int node = leaves_ - 1; node > 0; --node) {
    peaks_[node] = std::max(peaks_[2 * node], peaks_[2 * node + 1]);
  }
}

// A temporary that the step begins is alive from now on, and one whose last user it was going to
// be now ends with the user before.
std::vector<MemoryOutlook::Change> MemoryOutlook::ChangesOf(int step) const {
  std::vector<Change> changes = {{step, step + 1, kGone}};
  for (const int number : graph_.nodes[step].temporaries) {
    const StepGraph::Temporary& temporary = graph_.temporaries[number];
    const std::vector<int>& left = users_left_[number];
    if (left.size() == temporary.users.size())
      changes.push_back({0, left.front(), temporary.bytes});
    if (left.back() == step && !temporary.is_result) {
      changes.push_back({left.size() == 1 ? 0 : left.end()[-2] + 1, step, -temporary.bytes});
    }
  }
  return changes;
}

void MemoryOutlook::Apply(const Change& change, int node, int begin, int end) {
  if (change.end <= begin || end <= change.begin) return;
  if (change.begin <= begin && end <= change.end) {
    peaks_[node] += change.bytes;
    added_[node] += change.bytes;
    return;
  }
  const int middle = (begin + end) / 2;
  Apply(change, 2 * node, begin, middle);
  Apply(change, 2 * node + 1, middle, end);
  peaks_[node] = added_[node] + std::max(peaks_[2 * node], peaks_[2 * node + 1]);
}

int64_t MemoryOutlook::PeakAfter(int step) {
  const std::vector<Change> changes = ChangesOf(step);
  for (const Change& change : changes) Apply(change, 1, 0, leaves_);
  const int64_t peak = peaks_[1];
  for (const auto& [begin, end, bytes] : changes) Apply({begin, end, -bytes}, 1, 0, leaves_);
  return peak;
}

std::vector<int> MemoryOutlook::Take(int step) {
  for (const Change& change : ChangesOf(step)) Apply(change, 1, 0, leaves_);
  std::vector<int> ended;
  for (const int number : graph_.nodes[step].temporaries) {
    const StepGraph::Temporary& temporary = graph_.temporaries[number];
    std::vector<int>& left = users_left_[number];
    if (left.size() == temporary.users.size()) {
      for (const int user : left) new_bytes_[user] -= temporary.bytes;
    }
    left.erase(std::ranges::lower_bound(left, step));
    if (left.empty() && !temporary.is_result) ended.push_back(number);
  }
  return ended;
}

}  // namespace meshloom
