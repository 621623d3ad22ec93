#include "driver/plan/ring_search.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "driver/units.h"

namespace meshloom::planning {
namespace {

// Rings where they pay, given what `plain` leaves exposed.
Plan InformedBy(const Evaluation& plain) {
  absl::flat_hash_map<OriginPtr, PredictedStep> totals;
  ForEachStep(plain.host.steps, [&](const Step& step) {
    const PredictedStep& predicted = plain.timeline.steps[step.id];
    if (predicted.link_seconds == 0) return;
    totals[step.origin].link_seconds += predicted.link_seconds;
    totals[step.origin].exposed_seconds += predicted.exposed_seconds;
  });
  Plan plan;
  for (const auto& [origin, total] : totals) {
    plan.exposed_shares[origin] = total.exposed_seconds / total.link_seconds;
  }
  return plan;
}

int64_t InstructionCount(const Module& module) {
  int64_t count = 0;
  for (const Computation* each : module.ArrayComputations()) count += each->PostOrder().size();
  return count;
}

void TakeOverlapRemarks(Remarks& remarks, const Remarks& from) {
  std::erase_if(remarks, [](const Remark& remark) { return remark.on_overlap; });
  std::ranges::copy_if(from, std::back_inserter(remarks), &Remark::on_overlap);
}

class RingSearch {
 public:
  explicit RingSearch(const Planner& planner) : planner_(planner) {}

  // `alone` has the rings that pay by themselves.
  absl::StatusOr<Evaluation> Run(Candidate alone) {
    MESHLOOM_TRY(Explore(std::move(alone)));
    Evaluation& best = Best();
    if (best.plan.collective_matmul == CollectiveMatmul::kNever && tried_.size() > 1) Explain(best);
    return std::move(best);
  }

 private:
  absl::Status Explore(Candidate alone) {
    MESHLOOM_TRY(Try(planner_.WithRings({CollectiveMatmul::kNever})));
    MESHLOOM_ASSIGN(Candidate informed, planner_.WithRings(InformedBy(tried_[0])));
    if (informed.windowed_dots() != alone.windowed_dots()) {
      MESHLOOM_TRY(Try(std::move(informed)));
      if (!IsWorthAnotherPlan()) return absl::OkStatus();
    }
    MESHLOOM_TRY(Try(std::move(alone)));
    if (!IsWorthAnotherPlan()) return absl::OkStatus();
    return Try(planner_.WithRings({CollectiveMatmul::kAlways}));
  }

  // The longer that a module takes to lower, the more of its step must be left to gain. No plan
  // computes for less time than the one without rings.
  bool IsWorthAnotherPlan() {
    constexpr double kSizeThatNothingRepays = 25'000;
    const double size = InstructionCount(planner_.partitioned()) / kSizeThatNothingRepays;
    const Timeline& plain = tried_[0].timeline;
    const double seconds = Best().seconds();
    return seconds - plain.matmul_seconds - plain.kernel_seconds > size * size * seconds;
  }

  Evaluation& Best() { return *std::ranges::min_element(tried_, {}, &Evaluation::seconds); }

  absl::Status Try(absl::StatusOr<Candidate> candidate) {
    MESHLOOM_TRY(candidate.status());
    const auto same =
        std::ranges::find(tried_, candidate->windowed_dots(), &Candidate::windowed_dots);
    if (same == tried_.end()) {
      MESHLOOM_ASSIGN(Evaluation evaluation,
                      planner_.Evaluate(*std::move(candidate), PipelineAfterOverlap()));
      tried_.push_back(std::move(evaluation));
    } else if (same->plan.collective_matmul == CollectiveMatmul::kNever &&
               !candidate->plan.exposed_shares.empty()) {
      // The same program, but with better reasons for having no rings.
      same->plan = candidate->plan;
      TakeOverlapRemarks(same->graph.remarks, candidate->graph.remarks);
    }
    return absl::OkStatus();
  }

  void Explain(Evaluation& plain) const {
    const auto other =
        std::ranges::max_element(tried_.begin() + 1, tried_.end(), {}, [](const Evaluation& each) {
          return each.plan.collective_matmul == CollectiveMatmul::kAuto &&
                 each.plan.exposed_shares.empty();
        });
    ExplainNoRings(
        plain, other->graph.remarks, Remark::Kind::kDeclined,
        absl::StrCat("the whole program is predicted to take ", SecondsText(other->seconds()),
                     " with its loops and ", SecondsText(plain.seconds()), " without"));
  }

  const Planner& planner_;
  std::vector<Evaluation> tried_;  // The first has no rings.
};

}  // namespace

absl::StatusOr<Evaluation> FastestRings(const Planner& planner) {
  const CollectiveMatmul asked = planner.job().options.collective_matmul;
  MESHLOOM_ASSIGN(Candidate first, planner.WithRings({asked}));
  if (asked != CollectiveMatmul::kAuto || first.windowed_dots().empty()) {
    return planner.Evaluate(std::move(first), PipelineAfterOverlap());
  }
  return RingSearch(planner).Run(std::move(first));
}

void ExplainNoRings(Evaluation& plain, Remarks other, Remark::Kind kind,
                    const std::string& reason) {
  for (Remark& remark : other) {
    if (remark.kind != Remark::Kind::kApplied) continue;
    if (std::ranges::count(plain.windowed_dots(), remark.origin) != 0) continue;
    remark.kind = kind;
    remark.message = absl::StrCat("not overlapped: ", reason);
    remark.gain_seconds.reset();
  }
  TakeOverlapRemarks(plain.graph.remarks, other);
}

}  // namespace meshloom::planning
