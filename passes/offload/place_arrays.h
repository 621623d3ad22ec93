#pragma once

#include "target/pass.h"

namespace meshloom {

// Leaves a copy between host and device wherever one is needed, and nowhere else. A result that
// ends up on the host becomes a host result, and so does an argument that is donated to one.
//
//   Before:  h = to-host(x)                   After:  h = to-host(x)
//            u = update(zeros, h)                     u = update(to-host(zeros), h)
//            y = to-device(negate(h))                 y = negate(to-device(h))
absl::StatusOr<bool> PlaceArrays(Module& module, PassContext& context);

// The same copies, for a module whose results' places are settled.
absl::StatusOr<bool> InsertHostCopies(Module& module);

}  // namespace meshloom
