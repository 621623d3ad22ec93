#include "spmd/overlap/window_einsums.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string>
#include <utility>

#include <absl/strings/str_format.h>

#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"
#include "spmd/overlap/pipelines.h"
#include "spmd/overlap/plan.h"

namespace meshloom {
namespace overlap {
namespace {

std::string Microseconds(double seconds) { return absl::StrFormat("%.1f us", seconds * 1e6); }

std::string Prediction(const WindowPlan& plan) {
  return absl::StrCat("predicted ", Microseconds(plan.windowed_seconds), " against ",
                      Microseconds(plan.plain_seconds), " without overlap");
}

std::string Describe(const Site& site, const RingDescriptor& ring) {
  if (site.collective->is(Opcode::kAllReduce)) return absl::StrCat("in ", ring.chunks, " chunks");
  const bool both_ways = ring.direction == RingDescriptor::Direction::kBidirectional;
  const char* form = site.collective->is(Opcode::kAllToAll) ? "pairwise exchange" : "ring";
  return absl::StrCat(
      "in a ", both_ways ? "bidirectional " : "", form, " of ", ring.groups.group_size(),
      ring.chunks > 1 ? absl::StrCat(" with ", ring.chunks, " chunks") : "",
      ring.nodes > 1 ? absl::StrCat(" that laps each of ", ring.nodes, " nodes") : "",
      site.nodes > 1 ? absl::StrCat(" within each of ", site.nodes, " nodes") : "");
}

void MarkTransfers(const Computation& computation, int32_t mark) {
  for (Instruction* op : computation.PostOrder()) {
    if (Has(*op, kCollective)) op->hints.windowed = mark;
    if (!op->is(Opcode::kConditional)) continue;
    for (const Computation* branch : op->called) MarkTransfers(*branch, mark);
  }
}

class Windower {
 public:
  Windower(Computation& computation, const Replicas& replicas, PassContext& context)
      : computation_(computation),
        replicas_(replicas),
        context_(context),
        first_new_id_(computation.id_bound()),
        dependences_(computation) {}

  absl::StatusOr<bool> Run() {
    Instructions collectives = computation_.PostOrder();
    std::erase_if(collectives, [](const Instruction* op) { return !CanBeWindowed(*op); });
    // A dot is cut only one way, so the costliest collectives choose first.
    std::ranges::stable_sort(collectives, std::greater(),
                             [](const Instruction* op) { return SentBytes(*op); });
    for (Instruction* collective : collectives) MESHLOOM_TRY(Visit(*collective));
    return changed_;
  }

 private:
  // `nodes` is more than 1 for the part within nodes of a collective that spanned so many.
  absl::Status Visit(Instruction& collective, int64_t nodes = 1) {
    Site site = FindSite(collective, first_new_id_, dependences_, replicas_);
    site.nodes = nodes;
    if (const std::optional<NodeLevels> levels = LevelsThatPay(site)) {
      MESHLOOM_ASSIGN(Instruction* const within, Split(collective, *levels));
      return Visit(*within, levels->nodes());
    }
    MESHLOOM_ASSIGN(const std::optional<WindowPlan> plan, Decide(site));
    const bool duplicates = plan && Duplicates(site);
    if (!duplicates) RemarkOnTheRest(site, plan ? plan->regions : 0);
    if (!plan) return absl::OkStatus();

    const bool is_gather = collective.is(Opcode::kAllGather);
    MESHLOOM_ASSIGN(Instruction* const loop, Apply(site, *plan));
    if (duplicates) MESHLOOM_TRY(WindowOtherReaders(collective));
    if (!is_gather) return absl::OkStatus();
    if (collective.users().empty() && !collective.is_root()) {
      computation_.Remove(&collective);
    } else {
      dependences_.Promise(collective, *loop);
    }
    return absl::OkStatus();
  }

  // It may be faster to cross between nodes in a plain collective, and keep the ring inside each,
  // above all if the whole ring is too long to unroll.
  std::optional<NodeLevels> LevelsThatPay(const Site& site) const {
    const Instruction& collective = *site.collective;
    if (site.regions.empty() || (!IsEnabled() && site.forced_regions == 0) ||
        collective.is(Opcode::kAllReduce)) {
      return std::nullopt;
    }
    std::optional<NodeLevels> levels = LevelsOf(collective, context_.target);
    if (!levels || levels->rounds > 1) return std::nullopt;
    const Site within = SiteWithinNodes(site, *levels, first_new_id_, dependences_, replicas_);
    if (within.regions.size() != site.regions.size()) return std::nullopt;

    const double share = context_.plan.ExposedShare(collective.origin);
    const absl::StatusOr<WindowPlan> flat = BestPlan(site, MaxRegions(site), share, context_);
    const absl::StatusOr<WindowPlan> inner = BestPlan(within, MaxRegions(within), share, context_);
    if (!flat.ok() || !inner.ok()) return std::nullopt;
    const double gain = GainOfLevels(collective, *levels, context_) + inner->gain();
    const bool pays = Insists(site) || (gain > 0 && inner->gain() > 0);
    return pays && gain > flat->gain() ? levels : std::nullopt;
  }

  absl::StatusOr<Instruction*> Split(Instruction& collective, const NodeLevels& levels) {
    dependences_.WillReplace(collective.operands(), {&collective});
    Builder builder(collective);
    Instruction* within = SplitIntoLevels(builder, collective, levels);
    MESHLOOM_TRY(builder.status());
    computation_.Remove(&collective);
    changed_ = true;
    return within;
  }

  bool Insists(const Site& site) const {
    return site.forced_regions > 0 || context_.plan.collective_matmul == CollectiveMatmul::kAlways;
  }

  bool Duplicates(const Site& site) const {
    return context_.options.duplicate_windowed_loops && site.collective->is(Opcode::kAllGather);
  }

  absl::Status WindowOtherReaders(Instruction& gather) {
    for (int64_t copy = 2;; ++copy) {
      Site site = FindSite(gather, first_new_id_, dependences_, replicas_);
      if (site.regions.empty() || (!IsEnabled() && site.forced_regions == 0)) {
        RemarkOnTheRest(site, 0);
        return absl::OkStatus();
      }
      MESHLOOM_ASSIGN(const WindowPlan plan,
                      BestPlan(site, 1, context_.plan.ExposedShare(gather.origin), context_));
      MESHLOOM_ASSIGN(const Instruction* loop, Apply(site, plan));
      // Unmarked, the rings' transfers would merge again as common subexpressions.
      MarkTransfers(*loop->called[1], copy);
    }
  }

  bool IsEnabled() const { return context_.plan.collective_matmul != CollectiveMatmul::kNever; }

  // Dots that keep their pieces apart may share a ring. One that sums them has it to itself.
  int64_t MaxRegions(const Site& site) const {
    if (Duplicates(site)) return 1;
    if (!IsEnabled()) return site.forced_regions;
    int64_t count = std::max<int64_t>(site.forced_regions, 1);
    while (count < site.regions.size() && site.regions[count].root().cut) ++count;
    return count;
  }

  // Nothing if the site is to stay as it is.
  absl::StatusOr<std::optional<WindowPlan>> Decide(const Site& site) {
    if (site.regions.empty()) return std::nullopt;
    if (site.forced_regions == 0 && !IsEnabled()) {
      Decline(site, site.dot(), "collective matmuls are turned off");
      return std::nullopt;
    }
    const double share = context_.plan.ExposedShare(site.collective->origin);
    MESHLOOM_ASSIGN(const WindowPlan plan, BestPlan(site, MaxRegions(site), share, context_));
    if (Insists(site) || plan.gain() > 0) return plan;
    Decline(site, site.dot(), absl::StrCat(WhyNoGain(site, share), "; ", Prediction(plan)));
    context_.remarks.back().gain_seconds = plan.gain();
    return std::nullopt;
  }

  std::string WhyNoGain(const Site& site, double share) const {
    if (share < 1 && BestPlan(site, MaxRegions(site), 1, context_)->gain() > 0) {
      return absl::StrCat("independent work already hides ", std::lround(100 * (1 - share)),
                          "% of the collective");
    }
    const std::optional<int64_t> factor = BreakEvenFactor(site, MaxRegions(site), context_);
    if (!factor) return "the matmul is too small to hide it, however long the cut dimension";
    return absl::StrCat("the matmul is too small; it would pay once the cut dimension grows from ",
                        site.cut.size, " to ", site.cut.size * *factor);
  }

  absl::StatusOr<Instruction*> Apply(Site& site, const WindowPlan& plan) {
    site.regions.resize(plan.regions);
    int64_t dots = 0;
    Instructions inputs = site.arrives ? site.collective->operands() : Instructions();
    for (const Region& region : site.regions) {
      dots += region.Dots().size();
      std::ranges::copy(region.Inputs(), std::back_inserter(inputs));
    }
    dependences_.WillReplace(inputs, {site.collective});
    Note(Remark::Kind::kApplied, site.dot(),
         absl::StrCat("overlapped with its ", Info(site.collective->opcode()).name, " ",
                      Describe(site, plan.ring),
                      dots > 1 ? absl::StrCat(", shared by ", dots, " dots") : "", "; ",
                      Prediction(plan)));
    context_.remarks.back().gain_seconds = plan.gain();
    computation_.parent().windowed_dots.push_back(site.dot().origin);
    changed_ = true;
    return Pipeline(site, Ring(plan.ring, site.arrives ? 0 : 1));
  }

  void RemarkOnTheRest(const Site& site, int64_t windowed) {
    for (const auto& [dot, reason] : site.left_out) Decline(site, *dot, reason);
    for (size_t i = std::max<int64_t>(windowed, 1); i < site.regions.size(); ++i) {
      Decline(site, *site.regions[i].root().op,
              absl::StrCat(
                  windowed > 0 ? "it reads what arrives during '" : "it is no better placed than '",
                  site.dot().name, "'"));
    }
  }

  void Decline(const Site& site, const Instruction& dot, absl::string_view reason) {
    Note(Remark::Kind::kDeclined, dot,
         absl::StrCat("not overlapped with its ", Info(site.collective->opcode()).name, ": ",
                      reason));
  }

  void Note(Remark::Kind kind, const Instruction& dot, std::string message) {
    context_.remarks.push_back({.kind = kind,
                                .pass = "window-einsums",
                                .origin = dot.origin,
                                .message = std::move(message),
                                .on_overlap = true});
  }

  Computation& computation_;
  const Replicas& replicas_;
  PassContext& context_;
  int first_new_id_;
  Dependences dependences_;
  bool changed_ = false;
};

}  // namespace
}  // namespace overlap

absl::StatusOr<bool> WindowEinsums(Module& module, PassContext& context) {
  bool changed = false;
  const overlap::Replicas replicas(module);
  for (Computation* computation : module.ArrayComputations()) {
    MESHLOOM_ASSIGN(const bool windowed, overlap::Windower(*computation, replicas, context).Run());
    changed |= windowed;
  }
  return changed;
}

}  // namespace meshloom
