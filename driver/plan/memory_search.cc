#include "driver/plan/memory_search.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include <absl/hash/hash.h>

#include "driver/plan/ring_search.h"
#include "driver/units.h"
#include "passes/memory/recompute.h"

namespace meshloom::planning {
namespace {

struct Trade {
  double lost_seconds = 0;
  int64_t saved_bytes = 0;
};

// Edits of a plan that save memory in one way, each more than the one before.
struct Ladder {
  std::deque<std::function<void(Plan&)>> rungs;
  Trade latest;  // Of the last rung that was tried.
};

template <typename T>
Ladder LadderOf(T MemoryPlan::* field, const std::vector<T>& values) {
  Ladder ladder;
  for (const T value : values)
    ladder.rungs.push_back([=](Plan& plan) { plan.memory.*field = value; });
  return ladder;
}

Ladder OneStep(std::function<void(Plan&)> edit) { return {{std::move(edit)}}; }

Ladder RingsAs(CollectiveMatmul mode) {
  return OneStep([=](Plan& plan) {
    plan.collective_matmul = mode;
    plan.exposed_shares.clear();
  });
}

// The same for two plans that will give the same program.
size_t Fingerprint(const Candidate& candidate) {
  size_t sum = absl::HashOf(candidate.plan.stores_scores, candidate.plan.overlaps_trips);
  for (const Computation* computation : candidate.graph.module->ArrayComputations()) {
    for (const Instruction* op : computation->PostOrder()) {
      sum += absl::HashOf(op->opcode(), op->shape.byte_size());
    }
  }
  return sum;
}

struct Position {
  Plan plan;
  size_t fingerprint = 0;
  double seconds = 0;
  int64_t bytes = 0;

  // Seconds for each byte, and lower is better. A step that saves a smaller share of the memory
  // than it adds to the time comes last. It may yet clear the way for another, where two peaks are
  // level.
  std::tuple<bool, bool, double> Rank(const Trade& trade) const {
    constexpr double kNegligible = 1e-3, kMarked = 0.01;
    const double lost = std::max(trade.lost_seconds / seconds, 0.0) + kNegligible;
    const double saved = 1.0 * trade.saved_bytes / bytes;
    return {saved < lost, saved < -kMarked, saved < lost ? lost - saved : lost / saved};
  }

  // The most that can be expected of a ladder that was last tried elsewhere.
  auto Hope(const Ladder& ladder) const {
    return Rank({ladder.latest.lost_seconds, std::max(ladder.latest.saved_bytes, bytes / 10)});
  }
};

class MemorySearch {
 public:
  MemorySearch(const Planner& planner, int64_t allowed) : planner_(planner), allowed_(allowed) {}

  absl::Status From(Evaluation start) {
    most_host_bytes_ = std::max(planner_.job().target.memory_bytes, start.counts.host_bytes);
    MESHLOOM_ASSIGN(Candidate first, Shape(start.plan));
    Position at = {start.plan, Fingerprint(first), start.seconds(), start.bytes()};
    MESHLOOM_ASSIGN(std::vector<Ladder> ladders, LaddersFor(first));
    MESHLOOM_TRY(Offer(std::move(start)));
    while (!IsOver(at)) {
      MESHLOOM_ASSIGN(const bool moved, Advance(at, ladders));
      if (!moved) break;
    }
    return Fits() || !smallest_ ? absl::OkStatus() : Squeeze(*std::exchange(smallest_, {}));
  }

  bool Fits() const { return best_ && best_->bytes() <= allowed_; }
  Evaluation TakeBest() { return *std::move(best_); }

 private:
  struct Step {
    Position to;
    Ladder* ladder;
    int64_t rungs;
  };

  // Further steps would only be slower.
  bool IsOver(const Position& at) const {
    constexpr double kNegligibleLoss = 1.005;
    return Fits() && best_->seconds() <= at.seconds * kNegligibleLoss;
  }

  absl::StatusOr<std::vector<Ladder>> LaddersFor(Candidate& first) const {
    const CompileJob& job = planner_.job();
    const PassContext context = {job.target, job.options, first.graph.remarks, first.plan};
    std::vector<Ladder> ladders = {
        LadderOf(&MemoryPlan::byte_price, BytePricesWorthTrying(*first.graph.module, context)),
        LadderOf<int64_t>(&MemoryPlan::row_blocks, {4, 16, 64, 256}),
        OneStep([](Plan& plan) { plan.overlaps_trips = false; }),
        OneStep([](Plan& plan) { plan.stores_scores = false; })};
    // A CPU's own memory is the host's.
    if (job.target.is_cuda() || job.options.memory_limit) {
      ladders.push_back(LadderOf<double>(&MemoryPlan::offload_share, {0.4, 0.8, 2, 8, 1e9}));
    }
    if (job.options.collective_matmul == CollectiveMatmul::kAuto) {
      ladders.push_back(RingsAs(CollectiveMatmul::kNever));
      ladders.push_back(RingsAs(CollectiveMatmul::kAlways));
    }
    return ladders;
  }

  // The graph as far as MemoryStage.
  absl::StatusOr<Candidate> Shape(Plan plan) const {
    MESHLOOM_ASSIGN(Candidate candidate, planner_.WithRings(std::move(plan)));
    MESHLOOM_TRY(planner_.Run(candidate, PipelineThroughMemory()));
    return candidate;
  }

  absl::StatusOr<bool> Advance(Position& at, std::vector<Ladder>& ladders) {
    std::ranges::stable_sort(ladders, {}, [&](const Ladder& ladder) { return at.Hope(ladder); });
    std::optional<Step> best;
    for (Ladder& ladder : ladders) {
      if (best && at.Rank(best->ladder->latest) < at.Hope(ladder)) break;
      MESHLOOM_ASSIGN(std::optional<Step> step, Climb(at, ladder));
      if (step && (!best || at.Rank(ladder.latest) < at.Rank(best->ladder->latest)))
        best = std::move(step);
    }
    if (!best) return false;
    auto& rungs = best->ladder->rungs;
    rungs.erase(rungs.begin(), rungs.begin() + best->rungs);
    best->ladder->latest = {};
    at = best->to;
    return true;
  }

  // To the first rung that changes the program.
  absl::StatusOr<std::optional<Step>> Climb(const Position& at, Ladder& ladder) {
    for (int64_t rung = 0; rung < std::ssize(ladder.rungs); ++rung) {
      Plan plan = at.plan;
      ladder.rungs[rung](plan);
      MESHLOOM_ASSIGN(Candidate candidate, Shape(plan));
      const size_t fingerprint = Fingerprint(candidate);
      if (fingerprint == at.fingerprint) continue;
      MESHLOOM_ASSIGN(Evaluation next,
                      planner_.Evaluate(std::move(candidate), PipelineAfterMemory()));
      if (next.counts.host_bytes > most_host_bytes_) break;
      // A switch that the later passes had no use for.
      if (next.seconds() == at.seconds && next.bytes() == at.bytes && ladder.rungs.size() == 1) {
        ladder.rungs.clear();
        break;
      }
      ladder.latest = {next.seconds() - at.seconds, at.bytes - next.bytes()};
      const Step step = {{plan, fingerprint, next.seconds(), next.bytes()}, &ladder, rung + 1};
      MESHLOOM_TRY(Offer(std::move(next)));
      return step;
    }
    return std::nullopt;
  }

  // The scheduler can give up its reordering, which takes at most three times the least memory.
  absl::Status Offer(Evaluation free) {
    constexpr int64_t kMostGain = 4;
    if (free.bytes() <= allowed_) {
      Consider(std::move(free));
    } else if (free.bytes() - free.counts.temp_bytes + free.counts.temp_bytes / kMostGain <=
               allowed_) {
      return Squeeze(std::move(free));
    } else if (!smallest_ || free.bytes() < smallest_->bytes()) {
      smallest_ = std::move(free);
    }
    return absl::OkStatus();
  }

  absl::Status Squeeze(Evaluation free) {
    MESHLOOM_ASSIGN(Evaluation squeezed, planner_.Schedule(std::move(free), allowed_));
    Consider(std::move(squeezed));
    return absl::OkStatus();
  }

  void Consider(Evaluation evaluation) {
    const auto rank = [&](const Evaluation& each) {
      return std::pair(std::max(each.bytes(), allowed_), each.seconds());
    };
    if (!best_ || rank(evaluation) < rank(*best_)) best_ = std::move(evaluation);
  }

  const Planner& planner_;
  const int64_t allowed_;
  int64_t most_host_bytes_ = 0;
  std::optional<Evaluation> best_;
  std::optional<Evaluation> smallest_;  // Of those that were too large to be worth squeezing.
};

}  // namespace

absl::StatusOr<Evaluation> FitIntoMemory(const Planner& planner, Evaluation fastest,
                                         int64_t allowed) {
  const Position start = {fastest.plan, 0, fastest.seconds(), fastest.bytes()};
  const Remarks remarks = fastest.graph.remarks;
  const bool had_rings = !fastest.windowed_dots().empty();
  const bool insists = planner.job().options.collective_matmul == CollectiveMatmul::kAlways;
  MemorySearch search(planner, allowed);
  MESHLOOM_TRY(search.From(std::move(fastest)));
  if (!search.Fits() && insists && had_rings && planner.job().options.memory_limit) {
    MESHLOOM_ASSIGN(Candidate plain, planner.WithRings({CollectiveMatmul::kNever}));
    MESHLOOM_ASSIGN(Evaluation again, planner.Evaluate(std::move(plain), PipelineAfterOverlap()));
    MESHLOOM_TRY(search.From(std::move(again)));
  }
  Evaluation best = search.TakeBest();
  if (had_rings && best.plan.collective_matmul == CollectiveMatmul::kNever) {
    ExplainNoRings(best, remarks, insists ? Remark::Kind::kWarning : Remark::Kind::kDeclined,
                   absl::StrCat("with its loops the program needs ",
                                BytesText(start.bytes - allowed), " more memory than it may use"));
  }
  if (best.plan.memory != MemoryPlan() && best.bytes() <= allowed) {
    best.graph.remarks.push_back(
        {.kind = planner.job().options.memory_limit ? Remark::Kind::kApplied : Remark::Kind::kNote,
         .pass = "memory-plan",
         .message = absl::StrCat("as written, the program needs ", BytesText(start.bytes),
                                 " and is predicted to take ", SecondsText(start.seconds),
                                 "; planned to fit, it needs ", BytesText(best.bytes()),
                                 " and takes ", SecondsText(best.seconds()))});
  }
  return best;
}

}  // namespace meshloom::planning
