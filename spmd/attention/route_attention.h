#pragma once

#include "target/pass.h"

namespace meshloom {

// Chooses how the keys reach queries that are split over devices, by predicted time.
//
//   Before:  y = attention(q, all-gather(k))
//   After:   the same, or
//            y = all-to-all(attention(all-to-all(q), all-to-all(k))), or
//            y = attention(q, k), merged with attention(q, collective-permute(k)), and so on
//
// The last is a ring, which the plan may demand or forbid as it does a collective matmul.
absl::StatusOr<bool> RouteAttention(Module& module, PassContext& context);

}  // namespace meshloom
