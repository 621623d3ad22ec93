#include "spmd/attention/route_attention.h"

#include <algorithm>
#include <ranges>

#include <absl/strings/str_format.h>

#include "ir/analysis/queries.h"
#include "ir/rewrite.h"
#include "spmd/attention/split_sequence.h"
#include "target/attention/op_cost.h"

namespace meshloom {
namespace {

struct Route {
  const char* name;
  Instructions ops;
  Instructions results;  // Empty for the gathers, which are there already.
  double seconds = 0;
};

TransferCost CostOf(const Instruction& collective, const Target& target) {
  const int64_t bytes =
      std::max(collective.shape.byte_size(), collective.operand(0)->shape.byte_size());
  if (!collective.is(Opcode::kCollectivePermute)) {
    return CollectiveCost(target, KindOf(collective), GroupsInDeviceIds(collective), bytes);
  }
  return PermuteCost(target, collective.parent().parent().device_count(),
                     PairsInDeviceIds(collective), bytes);
}

// Nothing hides a transfer, but for those of a ring, which run beside all its steps but one.
double PredictSeconds(const Instructions& ops, int64_t devices, const PassContext& context) {
  const Target& target = context.target;
  double attending = 0, rest = 0;
  TransferCost beside;
  for (const Instruction* op : ops) {
    if (op->is(Opcode::kAttention)) {
      attending += EstimateSeconds(Attention::Of(*op), context);
    } else if (Has(*op, kCollective) && op->hints.windowed) {
      beside.seconds += CostOf(*op, target).seconds;
      beside.interference_seconds += CostOf(*op, target).interference_seconds + WaitSeconds(target);
    } else if (Has(*op, kCollective)) {
      rest += AddedSeconds(target, CostOf(*op, target), /*exposed_share=*/1);
    } else if (op->is(Opcode::kAdd)) {
      rest += KernelSeconds(target, 3.0 * op->shape.byte_size());
    } else if (op->is(Opcode::kConcatenate) || op->is(Opcode::kTranspose)) {
      rest += KernelSeconds(target, 2.0 * op->shape.byte_size());
    }
  }
  return rest +
         std::max(attending + beside.interference_seconds, attending / devices + beside.seconds);
}

class Router {
 public:
  Router(Builder& b, Instruction& op, SplitSequence split, PassContext& context)
      : b_(b), op_(op), split_(std::move(split)), context_(context) {}

  bool Run() {
    Instructions gathering = split_.collectives;
    gathering.push_back(&op_);
    routes_.push_back({"the keys are gathered", gathering});
    Try("the devices exchange heads", [&] { return ExchangeHeads(b_, split_); });
    const size_t without_ring = routes_.size();
    std::vector<OriginPtr>& rings = op_.parent().parent().windowed_dots;
    if (context_.plan.collective_matmul != CollectiveMatmul::kNever) {
      Try("the keys go round a ring", [&] { return RingKeys(b_, split_, rings.size() + 1); });
    }
    for (Route& route : routes_)
      route.seconds = PredictSeconds(route.ops, split_.devices(), context_);

    const Route& plain = *std::ranges::min_element(routes_.begin(), routes_.begin() + without_ring,
                                                   {}, &Route::seconds);
    const bool is_ring = routes_.size() > without_ring &&
                         (context_.plan.collective_matmul == CollectiveMatmul::kAlways ||
                          routes_.back().seconds < plain.seconds);
    const Route& chosen = is_ring ? routes_.back() : plain;
    Explain(chosen);
    if (is_ring) {
      rings.push_back(op_.origin);
      context_.remarks.push_back(
          {.pass = "route-attention",
           .origin = op_.origin,
           .message =
               absl::StrCat("attention overlapped with its keys in a ring of ", split_.devices()),
           .gain_seconds = plain.seconds - chosen.seconds,
           .on_overlap = true});
    }
    for (size_t i = 0; i < chosen.results.size(); ++i) {
      if (split_.results[i] != nullptr) split_.results[i]->ReplaceWith(chosen.results[i]);
    }
    return routes_.size() > 1;
  }

 private:
  void Try(const char* name, absl::FunctionRef<Instructions()> build) {
    const int first_new_id = op_.parent().id_bound();
    b_.SetCause(
        absl::StrCat("attention needs every key for each query, so ", name),
        split_.collectives[0]->origin != nullptr ? split_.collectives[0]->origin->axes : "");
    Route route = {name, {}, build()};
    for (int id = first_new_id; id < op_.parent().id_bound(); ++id)
      route.ops.push_back(op_.parent().Find(id));
    if (!route.results.empty()) routes_.push_back(std::move(route));
  }

  void Explain(const Route& chosen) {
    std::string message =
        absl::StrFormat("its sequence is split over %d devices, and %s: predicted %.1f us",
                        split_.devices(), chosen.name, chosen.seconds * 1e6);
    for (const Route& other : routes_) {
      if (&other != &chosen)
        absl::StrAppendFormat(&message, ", against %.1f us if %s", other.seconds * 1e6, other.name);
    }
    context_.remarks.push_back({.pass = "route-attention",
                                .origin = op_.origin,
                                .message = message,
                                .on_attention = true});
  }

  Builder& b_;
  Instruction& op_;
  const SplitSequence split_;
  PassContext& context_;
  std::vector<Route> routes_;
};

}  // namespace

absl::StatusOr<bool> RouteAttention(Module& module, PassContext& context) {
  return RewriteEach(module, Opcode::kAttention, [&](Builder& b, Instruction& op) {
    std::optional<SplitSequence> split = SplitSequence::Of(op);
    return split && Router(b, op, *std::move(split), context).Run();
  });
}

}  // namespace meshloom
