#pragma once

#include "target/pass.h"

namespace meshloom {

// Gathers elementwise, data-movement and reduction ops into fusions, one for each kernel.
//
//   Before:  m = reduce(x), dimensions={1}, to_apply=maximum
//            e = exponential(subtract(x, broadcast(m)))
//            y = divide(e, broadcast(reduce(e), dimensions={1}, to_apply=add))
//   After:   y = fusion(x), kind=kLoop
//
// Cheap values are recomputed by each kernel that reads them (fusion/roles.h). The rest share a
// kernel, with several results if need be, when they can be computed in step (fusion/groups.h). A
// contraction kernel joins the elementwise kernel that follows it, as does any dot on the CPU.
// Views of memory and scalars that the host can work out stay outside, as they need no kernel.
absl::StatusOr<bool> Fuse(Module& module, PassContext& context);

}  // namespace meshloom
