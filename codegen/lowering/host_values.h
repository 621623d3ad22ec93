#pragma once

#include <vector>

#include "ir/analysis/host_scalars.h"
#include "runtime/host/host_expr.h"

namespace meshloom {

// The expression of each host scalar in a computation, by instruction id. In the body of a counted
// loop, `induction` is the value of the loop's variable.
std::vector<HostExpr> HostExpressions(InstructionSpan post_order, const HostScalars& host,
                                      const HostExpr& induction);

}  // namespace meshloom
