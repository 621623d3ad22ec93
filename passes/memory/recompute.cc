#include "passes/memory/recompute.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "ir/analysis/elements.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/strides.h"
#include "passes/memory/idle_values.h"
#include "passes/memory/loop_pairs.h"
#include "passes/simplify/simplify.h"
#include "target/cost_model.h"
#include "target/op_seconds.h"

namespace meshloom {
namespace memory {
namespace {

// Storing a byte and loading it again.
constexpr double kLeastBytePrice = 2;
constexpr double kGreatestBytePrice = 1e10;

struct Place {
  const Computation* computation;
  double runs = 1;
};

// A gap, and the means to apply a cut to it.
struct Opening {
  Gap gap;
  Cutter cutter;
  double runs;
  std::function<absl::Status(const Cut&, const InstructionSet& offloaded)> apply;

  // Inside a loop, the time is lost in every trip but the memory is saved only once.
  Cut At(double byte_price) const {
    return cutter.At(std::max(byte_price / runs, kLeastBytePrice));
  }
};

class Finder {
 public:
  Finder(const Module& module, const PassContext& context)
      : context_(context), host_(module), spaces_(module) {}

  std::vector<Opening> Stacks(const Place& place) const {
    std::vector<Opening> found;
    for (const LoopPair& pair : LoopPair::In(*place.computation, host_, spaces_)) {
      Gap gap = pair.AsGap();
      if (gap.needed.empty()) continue;
      for (const Instruction* op : pair.writer->called[1]->PostOrder()) {
        if (!ActsOnElements(*op)) gap.seconds += EstimateOp(*op, host_, context_).work;
      }
      found.push_back(
          {gap, {gap, host_, context_}, place.runs, std::bind_front(&LoopPair::Restack, pair)});
    }
    return found;
  }

  std::vector<Opening> Idle(const Place& place) const {
    std::vector<Opening> found;
    for (const IdleValues& idle : IdleValues::In(*place.computation, host_, spaces_, context_)) {
      found.push_back({idle.gap,
                       {idle.gap, host_, context_},
                       place.runs,
                       std::bind_front(&IdleValues::Bridge, idle)});
    }
    return found;
  }

 private:
  const PassContext& context_;
  const HostScalars host_;
  const MemorySpaces spaces_;
};

bool IsLoopResult(const Instruction& value) {
  const Instruction& array = BehindViews(value);
  return array.is(Opcode::kGetTupleElement) && array.operand(0)->is(Opcode::kWhile);
}

// The largest first, since every copy has a latency.
Instructions ChooseOffloaded(const Cut& cut, const Gap& gap, const PassContext& context) {
  constexpr int64_t kLeastShare = 64;
  Instructions candidates = cut.kept, chosen;
  // A whole stack would leave too late to lower the peak. Its slices can leave trip by trip.
  if (gap.trips == 1) std::erase_if(candidates, [](auto* value) { return IsLoopResult(*value); });
  std::ranges::stable_sort(candidates, std::greater(),
                           [](const Instruction* value) { return value->shape.byte_size(); });
  int64_t scale = cut.KeptBytes();
  for (const Instruction* value : gap.needed) scale = std::max(scale, value->shape.byte_size());
  double seconds_left = context.plan.memory.offload_share * gap.seconds;
  for (Instruction* value : candidates) {
    const int64_t bytes = value->shape.byte_size();
    if (bytes * kLeastShare <= scale || value->shape.rank() == 0) break;
    const double seconds = HostCopyCost(context.target, bytes).seconds;
    if (seconds > seconds_left || BitWidth(value->type()) < 8) continue;
    seconds_left -= seconds;
    chosen.push_back(value);
  }
  return chosen;
}

void Report(const Instruction& value, absl::string_view how, double seconds, const Opening& opening,
            Remarks& remarks) {
  const int64_t trips = opening.gap.trips;
  if (value.is(Opcode::kBroadcast) && trips == 1) return;
  remarks.push_back(
      {.pass = "recompute",
       .origin = value.origin,
       .message = absl::StrCat(how, " ", value.shape.ToString(),
                               trips > 1 ? absl::StrCat(" in ", trips, " trips") : ""),
       .gain_seconds = -seconds * trips * opening.runs,
       .saved_bytes = value.shape.byte_size() * trips});
}

absl::StatusOr<bool> Close(const std::vector<Opening>& openings, PassContext& context) {
  bool changed = false;
  for (const Opening& opening : openings) {
    const Cut cut = opening.At(context.plan.memory.byte_price);
    const Instructions offloaded = ChooseOffloaded(cut, opening.gap, context);
    if (cut.dropped.empty() && offloaded.empty()) continue;
    for (const auto& [value, seconds] : cut.dropped) {
      Report(*value, "recomputes", seconds, opening, context.remarks);
    }
    for (const Instruction* value : offloaded) {
      Report(*value, "offloads", 2 * HostCopyCost(context.target, value->shape.byte_size()).seconds,
             opening, context.remarks);
    }
    MESHLOOM_TRY(opening.apply(cut, {offloaded.begin(), offloaded.end()}));
    changed = true;
  }
  return changed;
}

// The computations inside this many loops or conditionals.
std::vector<Place> AtDepth(const Module& module, int depth) {
  std::vector<Place> level = {{module.entry()}};
  for (; depth > 0; --depth) {
    for (const Place& place : std::exchange(level, {})) {
      for (const Instruction* op : place.computation->PostOrder()) {
        if (!Has(*op, kControlFlow)) continue;
        const std::optional<CountedLoop> loop =
            op->is(Opcode::kWhile) ? AsCountedLoop(*op) : std::nullopt;
        const double runs = place.runs * (loop ? std::max<int64_t>(loop->trips, 1) : 1);
        for (const Computation* callee : op->called) level.push_back({callee, runs});
      }
    }
  }
  return level;
}

absl::StatusOr<bool> CloseAtDepth(Module& module, int depth, auto find, PassContext& context) {
  const Finder finder(module, context);
  bool changed = false;
  for (const Place& place : AtDepth(module, depth)) {
    MESHLOOM_ASSIGN(const bool closed, Close((finder.*find)(place), context));
    changed |= closed;
  }
  if (changed) MESHLOOM_TRY(SimplifyAndShare(module, context));
  return changed;
}

}  // namespace
}  // namespace memory

absl::StatusOr<bool> Recompute(Module& module, PassContext& context) {
  using memory::Finder;
  const MemoryPlan& plan = context.plan.memory;
  if (plan.byte_price == 0 && plan.offload_share == 0) return false;
  bool changed = false;
  // Outer loops first: an inner loop that is run again may then be thinned out too.
  for (int depth = 0; !memory::AtDepth(module, depth).empty(); ++depth) {
    for (const auto find : {&Finder::Stacks, &Finder::Idle}) {
      MESHLOOM_ASSIGN(const bool closed, memory::CloseAtDepth(module, depth, find, context));
      changed |= closed;
    }
  }
  return changed;
}

std::vector<double> BytePricesWorthTrying(const Module& module, const PassContext& context) {
  using namespace memory;
  // Dots that are alike give way at prices that are very close.
  constexpr double kResolution = 1.001, kLeastSaving = 0.12;
  const Finder finder(module, context);
  std::vector<Opening> openings;
  for (int depth = 0; !AtDepth(module, depth).empty(); ++depth) {
    for (const Place& place : AtDepth(module, depth)) {
      std::ranges::move(finder.Stacks(place), std::back_inserter(openings));
      std::ranges::move(finder.Idle(place), std::back_inserter(openings));
    }
  }
  if (openings.empty()) return {};
  const auto kept_bytes = [&](double price) {
    int64_t bytes = 0;
    for (const Opening& each : openings) bytes += each.gap.trips * each.At(price).KeptBytes();
    return bytes;
  };
  const int64_t least = kept_bytes(kGreatestBytePrice);
  std::vector<double> prices = {kLeastBytePrice};
  for (int64_t kept = kept_bytes(kLeastBytePrice); kept > least; kept = kept_bytes(prices.back())) {
    const int64_t wanted = std::max<int64_t>(least, (1 - kLeastSaving) * kept);
    double low = prices.back(), high = kGreatestBytePrice;
    while (high > low * kResolution) {
      const double middle = std::sqrt(low * high);
      (kept_bytes(middle) > wanted ? low : high) = middle;
    }
    prices.push_back(high);
  }
  return prices;
}

}  // namespace meshloom
