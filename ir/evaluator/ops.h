#pragma once

// The ops that map arrays to arrays on one device, by family.

#include "ir/evaluator/arrays.h"
#include "ir/evaluator/scalar_function.h"
#include "ir/graph.h"

namespace meshloom::evaluator {

// The leaves of the result of any such op. Constant folding calls this too. An update reuses the
// memory of an operand that nothing else holds, which keeps a loop of them linear.
absl::StatusOr<Arrays> EvaluateOp(const Instruction& op, Arrays operands,
                                  const std::optional<Jitter>& jitter = {});

// movement.cc
Literal BitcastConvert(const Instruction& op, const Literal& x);
Literal DynamicSlice(const Instruction& op, ArraySpan operands);
Literal DynamicUpdateSlice(ArraySpan operands);
Literal Iota(const Instruction& op);
Literal Pad(const Literal& x, const Literal& fill, absl::Span<const Padding> padding);
Literal Reverse(const Instruction& op, const Literal& x);
Literal Slice(const Instruction& op, const Literal& x);
Literal Windows(const Instruction& op, const Literal& x, const Literal& fill);

// indexing.cc
Literal Gather(const Instruction& op, const Literal& x, const Literal& indices);
Arrays Scatter(const Instruction& op, ArraySpan operands, ScalarFunction& combiner);

// reductions.cc
Arrays Cumulative(const CumulativeAttrs& attrs, ArraySpan operands, ScalarFunction& combiner);
Arrays Reduce(const Instruction& op, ArraySpan operands, ScalarFunction& combiner);

// dot.cc
Literal Dot(const Instruction& op, const Literal& lhs, const Literal& rhs,
            const std::optional<Jitter>& jitter);

// sorting.cc
Arrays Sort(const Instruction& op, ArraySpan operands, ScalarFunction& comparator);

}  // namespace meshloom::evaluator
