#include "passes/fusion/fuse.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "passes/dce.h"
#include "passes/fusion/groups.h"
#include "passes/fusion/outline.h"

namespace meshloom {
namespace {

// The member that the kernel is named and attributed by.
const Instruction& Principal(const FusionGroup& group) {
  const auto found = std::ranges::find_if(group.members, [](const Instruction* member) {
    return IsProduct(*member) || member->is(Opcode::kReduce);
  });
  return found != group.members.end() ? **found : *group.members.back();
}

absl::StatusOr<bool> FuseComputation(Computation& computation, const HostScalars& host,
                                     const Target& target) {
  const Instructions order = computation.PostOrder();
  const std::vector<Role> roles = AssignRoles(order, host, target);
  std::vector<std::pair<Instruction*, Instruction*>> replacements;
  for (const FusionGroup& group : FormGroups(
           order, roles, /*attach_to_dots=*/target.capabilities().runs_kernels_as_epilogues)) {
    if (group.outputs.empty()) continue;
    Builder b(Principal(group));
    Instruction* fusion =
        Outline(b, group.has_dot ? FusionKind::kMatmul : FusionKind::kLoop, group.outputs,
                [&](const Use& use) {
                  if (IsProduct(*use.user) || UpdatesInPlace(*use.user, use.slot)) return false;
                  return roles[use.value()->id()].inlined ||
                         std::ranges::find(group.members, use.value()) != group.members.end();
                });
    const Instructions results = ResultsOf(b, fusion);
    MESHLOOM_TRY(b.status());
    for (size_t i = 0; i < results.size(); ++i) {
      results[i]->name = group.outputs[i]->name;
      replacements.emplace_back(group.outputs[i], results[i]);
    }
  }
  for (const auto& [original, result] : replacements) original->ReplaceWith(result);
  RemoveDeadInstructions(computation);
  return !replacements.empty();
}

}  // namespace

absl::StatusOr<bool> Fuse(Module& module, PassContext& context) {
  MESHLOOM_ASSIGN(bool changed, RemoveDeadCode(module, context));
  const HostScalars host(module);
  for (Computation* computation : module.ArrayComputations()) {
    MESHLOOM_ASSIGN(const bool fused, FuseComputation(*computation, host, context.target));
    changed |= fused;
  }
  return changed;
}

}  // namespace meshloom
