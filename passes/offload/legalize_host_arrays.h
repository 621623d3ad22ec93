#pragma once

#include "target/pass.h"

namespace meshloom {

// Leaves only what copy engines can do to host arrays: views and updates at offsets that the host
// knows. Anything else gets its array fetched, with a warning if that is a whole array for a part.
// A concatenation becomes updates, and a large array of one value is filled a piece at a time.
//
//   Before:  c = concatenate(to-host(x), to-host(y))
//            z = to-host(broadcast(0))
//   After:   c = dynamic-update-slice(dynamic-update-slice(to-host(uninitialized()), ...), ...)
//            z = while(to-host(uninitialized())), body={ update(z, to-host(zeros), i) }
absl::StatusOr<bool> LegalizeHostArrays(Module& module, PassContext& context);

}  // namespace meshloom
