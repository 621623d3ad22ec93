#include "spmd/overlap/split_across_nodes.h"

#include <cmath>
#include <optional>

#include <absl/strings/str_format.h>

#include "ir/rewrite.h"
#include "spmd/overlap/node_levels.h"

namespace meshloom {

absl::StatusOr<bool> SplitAcrossNodes(Module& module, PassContext& context) {
  if (module.device_count() <= context.target.devices_per_node) return false;
  return RewriteEach(module, kCollective, [&](Builder& b, Instruction& collective) {
    const std::optional<overlap::NodeLevels> levels = overlap::LevelsOf(collective, context.target);
    if (!levels) return false;
    const double gain = overlap::GainOfLevels(collective, *levels, context);
    context.remarks.push_back(
        {.kind = gain > 0 ? Remark::Kind::kApplied : Remark::Kind::kDeclined,
         .pass = "split-across-nodes",
         .origin = collective.origin,
         .message = absl::StrFormat("%s over %d nodes runs in %s; two are predicted to %s %.1f us",
                                    Info(collective.opcode()).name, levels->nodes(),
                                    gain > 0 ? "two levels" : "one level",
                                    gain > 0 ? "save" : "lose", std::abs(gain) * 1e6),
         .gain_seconds = gain});
    if (gain > 0) overlap::SplitIntoLevels(b, collective, *levels);
    return gain > 0;
  });
}

}  // namespace meshloom
