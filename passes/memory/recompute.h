#pragma once

#include <vector>

#include "target/pass.h"

namespace meshloom {

// Recomputes or offloads values that wait for a later reader, as the plan asks: those that a loop
// stacks for another, and those that wait within a computation.
//
//   Before:  for i: x = f(x); a[i] = x; b[i] = exp(x)     After:  for i: x = f(x); a[i] = x
//            for i: d = g(d, a[i], b[i])                          for i: d = g(d, a[i], exp(a[i]))
absl::StatusOr<bool> Recompute(Module& module, PassContext& context);

// The values of MemoryPlan::byte_price, in increasing order, at which much less is kept.
std::vector<double> BytePricesWorthTrying(const Module& module, const PassContext& context);

}  // namespace meshloom
