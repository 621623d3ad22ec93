#include "passes/memory/idle_values.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <ranges>
#include <set>
#include <utility>

#include "ir/analysis/elements.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/strides.h"
#include "target/op_seconds.h"

namespace meshloom::memory {
namespace {

// A shorter wait, in levels, is part of the work at hand.
constexpr int64_t kShortestWait = 8;
// A lesser peak, as a share of the highest, is left alone.
constexpr double kLeastPeak = 0.25;

// When each op runs, by the longest chain of ops before it. The graph's own order would not do,
// since exporters put every weight's gradient last.
struct Levels {
  explicit Levels(const Computation& computation)
      : order(computation.PostOrder()),
        of(computation.id_bound()),
        is_light(computation.id_bound()),
        is_free(computation.id_bound()),
        is_unrounded(computation.id_bound()) {
    for (Instruction* op : order) {
      Place(*op);
      if (!op->is(Opcode::kDot)) continue;
      for (const Instruction* value : EpilogueOf(*op).inside) is_unrounded[value->id()] = true;
    }
    for (const Instruction* op : std::views::reverse(order)) {
      if (!is_light[op->id()] || op->users().empty()) continue;
      of[op->id()] = count;
      for (const Instruction* user : op->users()) {
        of[op->id()] = std::min(of[op->id()], of[user->id()]);
      }
    }
  }

  void Place(const Instruction& op) {
    const int id = op.id();
    const auto all = [&](const std::vector<bool>& holds) {
      return std::ranges::all_of(op.operands(), [&](auto* x) { return holds[x->id()]; });
    };
    const bool names = IsView(op) || op.is(Opcode::kGetTupleElement);
    for (const Instruction* x : op.operands()) of[id] = std::max(of[id], of[x->id()] + !names);
    count = std::max(count, of[id] + 1);
    is_free[id] = op.operands().empty() || ((names || op.is(Opcode::kBroadcast)) && all(is_free));
    is_light[id] = is_free[id] || ((ActsOnElements(op) || Has(op, kCollective)) && all(is_light));
  }

  int64_t operator()(const Instruction& op) const { return of[op.id()]; }

  Instructions order;
  Dims of;
  int64_t count = 0;
  // It follows from the arguments without a sum, as a gathered weight does, so runs when needed.
  std::vector<bool> is_light;
  std::vector<bool> is_free;       // It takes no memory of its own.
  std::vector<bool> is_unrounded;  // It is inside an epilogue, so no stretch may end with it.
};

// A value is neither made nor read at the levels in (from, to).
struct Wait {
  Instruction* value;
  int64_t from;
  int64_t to;
};

std::vector<Wait> FindWaits(const Levels& levels, const MemorySpaces& spaces) {
  std::vector<Wait> waits;
  for (Instruction* op : levels.order) {
    const auto returns = [](const Instruction* user) { return user->is_root(); };
    if (!op->shape.is_array() || levels.is_free[op->id()] || spaces.OnHost(*op) ||
        (op->parent().root()->is(Opcode::kTuple) && std::ranges::any_of(op->users(), returns))) {
      continue;
    }
    std::set<int64_t> times = {levels(*op)};
    for (const Instruction* user : op->users()) times.insert(levels(*user));
    for (auto from = times.begin(), to = std::next(from); to != times.end(); from = to++) {
      waits.push_back({op, *from, *to});
    }
  }
  return waits;
}

// By level, the bytes that are carried from it to the next.
Dims BytesAcross(absl::Span<const Wait> waits, int64_t level_count) {
  Dims bytes(level_count + 1);
  for (const Wait& wait : waits) {
    const Instruction& value = *wait.value;
    const int64_t size =
        (value.is(Opcode::kBroadcast) ? *value.operand(0) : value).shape.byte_size();
    bytes[wait.from] += size;
    bytes[wait.to] -= size;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

// The last levels of stretches, for which what crosses their ends plus the most that one leaves
// waiting is least. `left` is cumulative, by level.
Dims StretchEnds(DimSpan left, DimSpan crossing) {
  const int64_t count = left.size();
  Dims best;
  int64_t least = INT64_MAX;
  for (int64_t most = left.back(); most > 0; most = most * 2 / 3) {
    // Of each place where the current stretch may start: the cost so far, and the level before.
    std::set<std::pair<int64_t, int64_t>> starts = {{0, -1}};
    Dims before(count);
    int64_t cost = 0;
    for (int64_t level = 0; level < count; ++level) {
      const auto too_early = [&](int64_t end) {
        return end < level - 1 && left[level] - (end < 0 ? 0 : left[end]) > most;
      };
      while (too_early(starts.begin()->second)) starts.erase(starts.begin());
      std::tie(cost, before[level]) = *starts.begin();
      starts.emplace(cost + crossing[level], level);
    }
    if (cost + most >= least) continue;
    least = cost + most;
    best.clear();
    for (int64_t end = count - 1; end >= 0; end = before[end]) best.push_back(end);
  }
  std::ranges::reverse(best);
  return best;
}

// So that what is made from it again is not merged with what was made first. An index stays as it
// is, for the host to work out.
Instruction* Disguised(Instruction* source, Builder& b) {
  if (source->is(Opcode::kConstant) || source->shape == Shape::Scalar(ElementType::kS32))
    return source;
  return b.Add(Opcode::kOptimizationBarrier, {source});
}

class PeakSplitter {
 public:
  PeakSplitter(std::shared_ptr<const Levels> levels, const MemorySpaces& spaces)
      : levels_(std::move(levels)), spaces_(spaces), all_(FindWaits(*levels_, spaces)) {}

  std::vector<IdleValues> Run(DimSpan nanoseconds_before) {
    std::vector<Wait> waits = all_;
    std::erase_if(waits, [](const Wait& wait) { return wait.to - wait.from < kShortestWait; });
    std::vector<IdleValues> found;
    for (int64_t highest = 0;;) {
      const Dims bytes = BytesAcross(waits, levels_->count);
      const auto top = std::ranges::max_element(bytes);
      highest = std::max(highest, *top);
      if (*top == 0 || *top < kLeastPeak * highest) return found;
      const int64_t peak = top - bytes.begin();
      const auto across = std::ranges::stable_partition(
          waits, [&](const Wait& wait) { return wait.from > peak || wait.to <= peak; });
      Split({&across.front(), across.size()}, peak, nanoseconds_before, found);
      waits.erase(across.begin(), across.end());
    }
  }

 private:
  void Split(absl::Span<const Wait> waits, int64_t peak, DimSpan nanoseconds_before,
             std::vector<IdleValues>& found) const {
    std::vector<Wait> early = all_;
    std::erase_if(early, [&](const Wait& wait) { return wait.to > peak; });
    const Dims left = BytesAcross(waits, levels_->count);
    const Dims ends = StretchEnds(DimSpan(left).first(peak + 1), BytesAcross(early, peak + 1));
    // The last stretch is needed again at once.
    for (size_t i = 0; i + 1 < ends.size(); ++i) {
      const int64_t first = i == 0 ? 0 : ends[i - 1] + 1;
      IdleValues idle = {.gap = {.fate = FatesFrom(first)}};
      idle.gap.seconds = 1e-9 * (nanoseconds_before[ends[i] + 1] - nanoseconds_before[first]);
      for (const Wait& wait : waits) {
        if (wait.from >= first && wait.from <= ends[i]) Add(*wait.value, peak, idle);
      }
      if (!idle.late_reads.empty()) found.push_back(std::move(idle));
    }
  }

  void Add(Instruction& value, int64_t peak, IdleValues& idle) const {
    idle.gap.needed.push_back(&value);
    for (Instruction* reader : value.users()) {
      if ((*levels_)(*reader) <= peak) continue;
      for (int64_t slot = 0; slot < std::ssize(reader->operands()); ++slot) {
        if (reader->operand(slot) == &value) idle.late_reads.push_back({&value, reader, slot});
      }
    }
  }

  std::function<Fate(const Instruction&)> FatesFrom(int64_t first_level) const {
    return [levels = levels_, first_level, &spaces = spaces_](const Instruction& value) {
      // A view holds all of its operand.
      if (IsView(value) || value.is(Opcode::kBroadcast)) return Fate::kRemade;
      if (value.is(Opcode::kParameter) || value.is(Opcode::kConstant) || StateIndex(value) ||
          spaces.OnHost(value)) {
        return Fate::kAtHand;
      }
      const bool is_own = (*levels)(value) >= first_level || levels->is_light[value.id()] ||
                          levels->is_unrounded[value.id()];
      return is_own ? Fate::kEither : Fate::kKept;
    };
  }

  std::shared_ptr<const Levels> levels_;
  const MemorySpaces& spaces_;
  std::vector<Wait> all_;
};

}  // namespace

std::vector<IdleValues> IdleValues::In(const Computation& computation, const HostScalars& host,
                                       const MemorySpaces& spaces, const PassContext& context) {
  const auto levels = std::make_shared<const Levels>(computation);
  Dims nanoseconds_before(levels->count + 1);
  for (const Instruction* op : levels->order) {
    if (ActsOnElements(*op)) continue;
    nanoseconds_before[(*levels)(*op) + 1] += 1e9 * EstimateOp(*op, host, context).work;
  }
  std::partial_sum(nanoseconds_before.begin(), nanoseconds_before.end(),
                   nanoseconds_before.begin());
  return PeakSplitter(levels, spaces).Run(nanoseconds_before);
}

absl::Status IdleValues::Bridge(const Cut& cut, const InstructionSet& offloaded) const {
  Builder b(*late_reads[0].value);
  StandIns stand_ins;
  for (const Instructions& sources : {cut.at_hand, cut.kept}) {
    for (Instruction* source : sources) {
      b.set_origin(source->origin);
      stand_ins[source] = offloaded.contains(source)
                              ? b.Add(Opcode::kToDevice, {b.Add(Opcode::kToHost, {source})})
                              : Disguised(source, b);
    }
  }
  Remake(cut, stand_ins, b.computation());
  for (const Read& read : late_reads) read.reader->SetOperand(read.slot, stand_ins.at(read.value));
  return b.status();
}

}  // namespace meshloom::memory
