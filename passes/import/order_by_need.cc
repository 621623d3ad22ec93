#include "passes/import/order_by_need.h"

namespace meshloom {

absl::StatusOr<bool> OrderByNeed(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.PostOrder()) {
    const Instructions order = computation->PostOrder(/*by_need=*/true);
    changed |= order != computation->PostOrder();
    computation->Reorder(order);
  }
  return changed;
}

}  // namespace meshloom
