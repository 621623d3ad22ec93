#pragma once

#include "target/pass.h"

namespace meshloom {

// Respells what changes one window of an array as an update of that window.
//
// A scatter of one window, at a place that the host knows to be in bounds, as `x.at[i].set(y)` is:
//
//   Before:  s = scatter(x, reshape(i), y), to_apply=add
//   After:   s = dynamic-update-slice(x, add(dynamic-slice(x, i), y), i)
//
// A choice between versions of an array that differ by updates, as in `jnp.where(p, x.at[i].set(y),
// x)`:
//
//   Before:  s = select(broadcast(p), dynamic-update-slice(x, y, i), x)
//   After:   s = dynamic-update-slice(x, select(broadcast(p), y, dynamic-slice(x, i)), i)
absl::StatusOr<bool> ExposeUpdates(Module& module, PassContext& context);

}  // namespace meshloom
