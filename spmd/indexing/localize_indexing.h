#pragma once

#include "target/pass.h"

namespace meshloom {

// Respells indexing at fixed places along a split dimension, so that only the rows that cross a
// shard's boundary travel. It spreads the declared shardings to see which dimensions are split,
// and leaves all others alone.
//
//   Before:  y = gather(x, (iota + 1) % 32)        x is split by rows
//   After:   y = gather(take(x, {1, 2, ..., 0}), 0), which picks all of its operand
//
//   Before:  y = slice(concatenate(x, x)), slice={[31:63]}
//   After:   y = concatenate(x[31:32], x[0:31])
absl::StatusOr<bool> LocalizeIndexing(Module& module, PassContext& context);

}  // namespace meshloom
