#include "spmd/trips/overlap_trips.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include <absl/strings/str_format.h>

#include "spmd/trips/choose_moves.h"
#include "spmd/trips/stagger.h"

namespace meshloom {
namespace trips {
namespace {

// The body is compiled up to five times over, which must save this share of the loop's time.
constexpr double kLeastGain = 0.01;

// Offsets must stay host scalars when their counter becomes a sum, which doubles their size.
bool HostCanFollow(const Body& body) {
  const auto has_room = [&](const Instruction* op) {
    return !body.host.Contains(*op) ||
           body.host.RangeOf(*op).counter_terms <= HostScalars::kMaxCounterTerms;
  };
  return body.host.Contains(*body.loop.updates()[body.counted.index]) &&
         std::ranges::all_of(body.ops, has_room);
}

std::string Describe(const Body& body, const Moves& moves) {
  const auto count = [&](Phase phase) {
    return std::ranges::count_if(body.ops, [&](const Instruction* op) {
      return IsTransfer(*op) && moves.phases.Of(*op) == phase;
    });
  };
  return absl::StrFormat("transfers cross trips: %d ahead and %d behind, carrying %d bytes%s",
                         count(Phase::kAhead), count(Phase::kBehind), moves.carried_bytes,
                         moves.stride > 1 ? " in two places" : "");
}

absl::StatusOr<bool> Overlap(const Body& body, PassContext& context) {
  if (!HostCanFollow(body)) return false;
  const Moves moves = ChooseMoves(body, context);
  if (moves.exposed_seconds == 0) return false;
  // The first trip has none before it, and the last none after.
  const double gain = (body.counted.trips - 1) * moves.gain_seconds;
  const bool pays = gain >= kLeastGain * body.counted.trips * moves.trip_seconds;
  const bool applies = pays && context.plan.overlaps_trips;
  const char* why_not = pays                    ? "the plan has no memory to spare"
                        : moves.short_of_memory ? "there is no room to carry their arrays"
                                                : "moving them would gain too little";
  context.remarks.push_back(
      {.kind = applies ? Remark::Kind::kApplied : Remark::Kind::kDeclined,
       .pass = "overlap-trips",
       .origin = body.loop.op->origin,
       .message = absl::StrFormat(
           "%s; a trip is predicted to wait %.1f us at its ends, of which %.1f us can be saved",
           applies ? Describe(body, moves)
                   : absl::StrCat("transfers stay in their trips: ", why_not),
           moves.exposed_seconds * 1e6, moves.gain_seconds * 1e6),
       .gain_seconds = gain});
  if (!applies) return false;
  MESHLOOM_TRY(Stagger(body, moves.phases, moves.stride));
  return true;
}

}  // namespace
}  // namespace trips

absl::StatusOr<bool> OverlapTrips(Module& module, PassContext& context) {
  bool changed = false;
  std::optional<std::pair<HostScalars, MemorySpaces>> facts;
  for (const RepeatingLoop& loop : RepeatingLoops(module)) {
    const std::optional<CountedLoop> counted = AsCountedLoop(*loop.op);
    const auto transfers = [](const Instruction* op) { return trips::IsTransfer(*op); };
    if (!counted || std::ranges::none_of(loop.body().PostOrder(), transfers)) continue;
    if (!facts) facts.emplace(module, module);
    MESHLOOM_ASSIGN(const bool moved,
                    trips::Overlap({loop, *counted, facts->first, facts->second}, context));
    if (moved) facts.reset();
    changed |= moved;
  }
  return changed;
}

}  // namespace meshloom
