#include "passes/order.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <ranges>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/donations.h"
#include "ir/analysis/host_scalars.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/memory_spaces.h"

namespace meshloom {
namespace {

// A result that is wanted in the memory that holds `old`.
struct Overwrite {
  const Instruction* result;
  const Instruction* old;
};
using Overwrites = std::vector<Overwrite>;

// A dynamic-slice or dynamic-update-slice whose starts are constants.
bool IsFixedWindow(const Instruction& op) {
  if (!op.is(Opcode::kDynamicSlice) && !op.is(Opcode::kDynamicUpdateSlice)) return false;
  return std::all_of(op.operands().end() - op.shape.rank(), op.operands().end(),
                     [](const Instruction* start) { return start->is(Opcode::kConstant); });
}

// Everything is indexed by instruction id. An array is named by the instruction that first holds
// it, so views and the array behind them count as one.
struct Demands {
  struct Node {
    bool free = false;  // Takes no time, so goes as soon as it can.
    int array = -1;
    int window = -1;         // The fixed slice of the array that this lies in, or else the array.
    int first_version = -1;  // The array, before the updates that led to this.
    int64_t bytes = 0;       // Of the array that this names, if it is a temporary.
    int64_t allocates = 0;   // Bytes of its results.
    bool outlives = false;   // The computation returns the array.
    std::vector<int> reads;
    std::vector<int> readers;
    std::vector<int> window_readers;
    std::vector<int> preferably_before;  // Those that would rather wait for this.
    int preferably_after = 0;
  };

  Demands(const Instructions& post_order, const HostScalars& host, const MemorySpaces& spaces,
          absl::Span<const Overwrite> overwrites)
      : ops(post_order[0]->parent().id_bound()), nodes(ops.size()) {
    for (Instruction* op : post_order) AddNode(op, host);
    const Instruction& root = *post_order[0]->parent().root();
    for (const Instruction* result :
         root.is(Opcode::kTuple) ? root.operands() : Instructions{ops[root.id()]}) {
      nodes[ArrayOf(*result)].outlives = true;
    }
    for (const Instruction* op : post_order) {
      if (!nodes[op->id()].free) AddResults(*op, spaces);
    }
    for (const Overwrite& overwrite : overwrites) {
      PreferReadersFirst(*overwrite.old, ProducerOf(*overwrite.result));
    }
  }

  void AddNode(Instruction* op, const HostScalars& host) {
    ops[op->id()] = op;
    Node& node = nodes[op->id()];
    const bool view = host.IsAddressable(*op);
    node.array = view ? ArrayOf(*op->operand(0)) : op->id();
    node.window = view && !IsFixedWindow(*op) ? nodes[op->operand(0)->id()].window : op->id();
    const bool follows = op->is(Opcode::kDynamicUpdateSlice) && IsFixedWindow(*op);
    node.first_version = follows ? nodes[op->operand(0)->id()].first_version : op->id();
    node.free = view || host.Contains(*op) || op->is(Opcode::kTuple) ||
                op->is(Opcode::kGetTupleElement) || op->is(Opcode::kParameter) ||
                op->is(Opcode::kConstant) || op->is(Opcode::kUninitialized);
    if (node.free) return;
    for (const Instruction* input : InputsOf(*op)) {
      nodes[nodes[input->id()].window].window_readers.push_back(op->id());
      std::vector<int>& readers = nodes[ArrayOf(*input)].readers;
      if (!readers.empty() && readers.back() == op->id()) continue;
      readers.push_back(op->id());
      node.reads.push_back(ArrayOf(*input));
    }
  }

  void AddResults(const Instruction& op, const MemorySpaces& spaces) {
    const std::vector<const Instruction*> results = ResultValues(op);
    for (size_t i = 0; i < results.size(); ++i) {
      if (const Instruction* old = UpdatedInput(op, i)) PreferReadersFirst(*old, op.id());
      if (results[i] == nullptr || nodes[results[i]->id()].outlives || spaces.OnHost(op, i))
        continue;
      nodes[op.id()].allocates += nodes[results[i]->id()].bytes = results[i]->shape.byte_size();
    }
    // An update can be computed straight into the array only once that exists.
    if (op.is(Opcode::kDynamicUpdateSlice) && !ReadsOlderVersion(op)) {
      const Instruction& first = *ops[nodes[op.id()].first_version];
      const bool exists = &first != &op && !first.is(Opcode::kUninitialized);
      Prefer(ProducerOf(exists ? first : *op.operand(0)), ProducerOf(*op.operand(1)));
    }
  }

  // Whether the new window is made from what the array held before an earlier update, as in a swap.
  bool ReadsOlderVersion(const Instruction& update) const {
    constexpr int kMostVersions = 8;
    const std::vector<int>& reads = nodes[ProducerOf(*update.operand(1))].reads;
    const Instruction* old = UpdatedBy(*update.operand(0));
    for (int i = 0; old != nullptr && i < kMostVersions; ++i, old = UpdatedBy(*old)) {
      if (std::ranges::count(reads, old->id()) > 0) return true;
    }
    return false;
  }

  int ArrayOf(const Instruction& value) const { return nodes[value.id()].array; }

  int ProducerOf(const Instruction& value) const {
    const Instruction& holder = *ops[ArrayOf(value)];
    return holder.is(Opcode::kGetTupleElement) ? holder.operand(0)->id() : holder.id();
  }

  void PreferReadersFirst(const Instruction& old, int writer) {
    if (old.is(Opcode::kUninitialized) || old.is(Opcode::kConstant)) return;
    const int window = nodes[old.id()].window;
    const Node& held = nodes[window];
    for (int reader : window == ArrayOf(old) ? held.readers : held.window_readers) {
      Prefer(reader, writer);
    }
  }

  void Prefer(int first, int second) {
    if (first == second || nodes[first].free || nodes[second].free) return;
    nodes[first].preferably_before.push_back(second);
    ++nodes[second].preferably_after;
  }

  Instructions ops;
  std::vector<Node> nodes;
};

// Depth first from the results, deepest operand first: what is quick to compute is computed just
// before it is needed.
std::vector<int> DeepestFirstRanks(const Instructions& post_order, const Demands& demands) {
  std::vector<int> depth(demands.ops.size());
  for (const Instruction* op : post_order) {
    for (const Instruction* operand : op->operands()) {
      depth[op->id()] = std::max(depth[op->id()], depth[operand->id()]);
    }
    if (!demands.nodes[op->id()].free) ++depth[op->id()];
    if (op->is(Opcode::kToDevice)) depth[op->id()] = 0;  // However long ago its array was made.
  }
  std::vector<int> ranks(depth.size(), -1);
  int next = 0;
  std::vector<std::pair<const Instruction*, bool>> stack;
  for (auto op = post_order.rbegin(); op != post_order.rend(); ++op) {
    if ((*op)->users().empty()) stack.emplace_back(*op, false);
  }
  while (!stack.empty()) {
    const auto [op, expanded] = stack.back();
    stack.pop_back();
    if (ranks[op->id()] >= 0) continue;
    if (expanded) {
      ranks[op->id()] = next++;
      continue;
    }
    stack.emplace_back(op, true);
    Instructions operands = op->operands();
    std::ranges::sort(operands, {}, [&](const Instruction* each) {
      return std::pair(depth[each->id()], -each->id());
    });
    for (const Instruction* operand : operands) stack.emplace_back(operand, false);
  }
  return ranks;
}

// Whether its results usually take the place of inputs that die with it.
bool WorksInPlace(const Instruction& op) {
  return IsFusion(op, FusionKind::kLoop) || op.is(Opcode::kDynamicUpdateSlice) ||
         op.is(Opcode::kScatter) || op.is(Opcode::kWhile) || op.is(Opcode::kConditional) ||
         op.is(Opcode::kAllReduce) || op.is(Opcode::kCopy);
}

// Follows `ranks`, but runs an instruction at once if that releases at least `eagerness` times
// the bytes that it takes.
class ListScheduler {
 public:
  ListScheduler(const Demands& demands, const std::vector<int>& ranks, double eagerness)
      : nodes_(demands.nodes),
        ops_(demands.ops),
        ranks_(ranks),
        eagerness_(eagerness),
        states_(ops_.size()) {
    for (const Instruction* op : ops_) {
      if (op == nullptr) continue;
      const Demands::Node& node = nodes_[op->id()];
      states_[op->id()] = {.operands_left = static_cast<int>(op->operands().size()),
                           .readers_left = static_cast<int>(node.readers.size()),
                           .preferred_left = node.preferably_after};
    }
    for (const Instruction* op : ops_) {
      if (op != nullptr) Offer(op->id());
    }
    while (!ready_.empty()) {
      const int id = std::get<2>(ready_.top());
      ready_.pop();
      if (!states_[id].done) Run(id);
    }
  }

  int64_t peak() const { return peak_; }
  Instructions TakeOrder() { return std::move(order_); }

 private:
  enum class Urgency : uint8_t { kFree, kShrinks, kReleases, kInTurn, kWouldRatherWait };

  struct State {
    int operands_left = 0;
    int readers_left = 0;
    int preferred_left = 0;
    bool done = false;
  };

  Urgency UrgencyOf(int id) const {
    if (nodes_[id].free) return Urgency::kFree;
    if (states_[id].preferred_left > 0) return Urgency::kWouldRatherWait;
    int64_t released = 0;
    for (int array : nodes_[id].reads) {
      // Being one of the last few readers brings the release nearer.
      const int readers = states_[array].readers_left;
      if (readers <= (eagerness_ < 1 ? kFewReaders : 1)) released += nodes_[array].bytes / readers;
    }
    if (released > nodes_[id].allocates) return Urgency::kShrinks;
    const bool releases = released > 0 && released >= eagerness_ * nodes_[id].allocates;
    return releases ? Urgency::kReleases : Urgency::kInTurn;
  }

  // May be called again as things change: the most urgent offer wins.
  void Offer(int id) {
    if (!states_[id].done && states_[id].operands_left == 0) {
      ready_.emplace(UrgencyOf(id), ranks_[id], id);
    }
  }

  void Run(int id) {
    states_[id].done = true;
    order_.push_back(ops_[id]);
    const int64_t with_inputs = alive_ += nodes_[id].allocates;
    for (int array : nodes_[id].reads) {
      if (--states_[array].readers_left == 0) alive_ -= nodes_[array].bytes;
    }
    peak_ = std::max(peak_, WorksInPlace(*ops_[id]) ? alive_ : with_inputs);
    for (int array : nodes_[id].reads) {
      if (states_[array].readers_left > kFewReaders) continue;
      for (int reader : nodes_[array].readers) Offer(reader);
    }
    for (int waiting : nodes_[id].preferably_before) {
      if (--states_[waiting].preferred_left == 0) Offer(waiting);
    }
    for (const Instruction* user : ops_[id]->users()) {
      if (--states_[user->id()].operands_left == 0) Offer(user->id());
    }
  }

  static constexpr int kFewReaders = 3;
  using Entry = std::tuple<Urgency, int, int>;

  const std::vector<Demands::Node>& nodes_;
  const Instructions& ops_;
  const std::vector<int>& ranks_;
  double eagerness_;
  std::vector<State> states_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready_;
  Instructions order_;
  int64_t alive_ = 0;
  int64_t peak_ = 0;
};

Instructions ExecutionOrder(const Instructions& post_order, const HostScalars& host,
                            const MemorySpaces& spaces, absl::Span<const Overwrite> overwrites) {
  const Demands demands(post_order, host, spaces, overwrites);
  std::vector<int> as_written(demands.ops.size());
  for (size_t i = 0; i < post_order.size(); ++i) as_written[post_order[i]->id()] = i;

  Instructions best;
  int64_t lowest_peak = INT64_MAX;
  for (const std::vector<int>& ranks : {DeepestFirstRanks(post_order, demands), as_written}) {
    for (const double eagerness : {1.0, 0.1}) {
      ListScheduler scheduler(demands, ranks, eagerness);
      if (scheduler.peak() >= lowest_peak) continue;
      lowest_peak = scheduler.peak();
      best = scheduler.TakeOrder();
    }
  }
  return best;
}

// A value that is returned twice is computed in its first place, and copied to the other.
Overwrites OverwritesOf(const Computation& computation, const Instructions& olds) {
  const Instructions results = OutputsOf(computation);
  Dims first(computation.id_bound());
  for (size_t i = results.size(); i-- > 0;) first[results[i]->id()] = i;
  Overwrites overwrites;
  for (const Instruction* result : results) {
    if (const Instruction* old = olds[first[result->id()]]) overwrites.push_back({result, old});
  }
  return overwrites;
}

Overwrites DonatedArguments(const Module& module) {
  Instructions olds(OutputsOf(*module.entry()).size());
  for (const Donation& donation : DonatedBuffers(module)) {
    olds[donation.result] = module.entry()->parameters()[donation.argument];
  }
  return OverwritesOf(*module.entry(), olds);
}

Overwrites ChangingState(const Instruction& loop) {
  const Computation& body = *loop.called[1];
  Instructions olds(loop.shape.elements().size());
  for (Instruction* element : std::views::reverse(body.parameters()[0]->users())) {
    const std::optional<int64_t> index = StateIndex(*element);
    if (index && !IsLoopInvariant(loop, *index)) olds[*index] = element;
  }
  return OverwritesOf(body, olds);
}

}  // namespace

absl::StatusOr<bool> OrderInstructions(Module& module, PassContext& /*context*/) {
  const HostScalars host(module);
  const MemorySpaces spaces(module);
  absl::flat_hash_map<const Computation*, Overwrites> overwrites;
  overwrites[module.entry()] = DonatedArguments(module);
  std::vector<std::pair<Computation*, Instructions>> orders;
  const std::vector<Computation*> computations = module.ArrayComputations();
  for (Computation* computation : std::views::reverse(computations)) {
    const Instructions written = computation->PostOrder();
    for (const Instruction* op : written) {
      if (op->is(Opcode::kWhile) && HasFlatState(*op))
        overwrites[op->called[1]] = ChangingState(*op);
    }
    Instructions order = ExecutionOrder(written, host, spaces, overwrites[computation]);
    if (order != written) orders.emplace_back(computation, std::move(order));
  }
  // Not before, since `host` goes by ids.
  for (const auto& [computation, order] : orders) computation->Reorder(order);
  return false;
}

}  // namespace meshloom
