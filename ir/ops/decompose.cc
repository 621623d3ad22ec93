#include "ir/ops/decompose.h"

#include "ir/rewrite.h"

namespace meshloom {
namespace {

const OpInfo* FindComposite(const Module& module) {
  for (const Computation* computation : module.PostOrder()) {
    for (const Instruction* op : computation->PostOrder()) {
      if (Info(op->opcode()).decomposition) return &Info(op->opcode());
    }
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<bool> Decompose(Module& module, const OpInfo& op) {
  const Decomposition& decomposition = *op.decomposition;
  const auto expand = [&](const Instruction& each, Builder& b) -> Instruction* {
    const bool stays = decomposition.has_kernel != nullptr && decomposition.has_kernel(each);
    return stays ? nullptr : decomposition.build(each, b);
  };
  for (bool changed = false;; changed = true) {
    MESHLOOM_ASSIGN(const bool again, ExpandEach(module, op.opcode, expand));
    if (!again) return changed;
  }
}

absl::StatusOr<std::unique_ptr<Module>> FullyDecomposed(const Module& module) {
  std::unique_ptr<Module> copy = FindComposite(module) != nullptr ? module.Clone() : nullptr;
  while (const OpInfo* op = copy != nullptr ? FindComposite(*copy) : nullptr) {
    MESHLOOM_TRY(ExpandEach(*copy, op->opcode, op->decomposition->build).status());
  }
  return copy;
}

}  // namespace meshloom
