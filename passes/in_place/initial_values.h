#pragma once

// What is about to be updated starts from a value of its own, which costs as little as it can.

#include "target/pass.h"

namespace meshloom {

// A stack of which a counted loop overwrites every slice, and reads none, needs no initial value.
//
//   Before:  w = while(0, broadcast(0)), body={ dynamic-update-slice(stack, y, i) }
//   After:   w = while(0, uninitialized())
absl::StatusOr<bool> UninitializeStacks(Module& module, PassContext& context);

// Each loop, update or scatter that starts from a broadcast or an iota fills an array of its own.
// A shared one would be copied for each, and kept until the last.
//
//   Before:  z = broadcast(0)  v = while(z)  w = while(z)
//   After:   v = while(broadcast(0))  w = while(broadcast(0))
absl::StatusOr<bool> UnshareFills(Module& module, PassContext& context);

}  // namespace meshloom
