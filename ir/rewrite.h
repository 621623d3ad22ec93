#pragma once

#include <absl/functional/function_ref.h>

#include "ir/builder.h"
#include "ir/ops/op_table.h"

namespace meshloom {

// Given a builder with the instruction's origin; returns whether it changed the graph.
using RewriteFunction = absl::FunctionRef<bool(Builder&, Instruction&)>;

// Calls `rewrite` on each matching instruction of the array computations, operands first. What
// it replaces is left for dead-code removal. Returns whether anything changed.
absl::StatusOr<bool> RewriteEach(Module& module, Opcode opcode, RewriteFunction rewrite);
absl::StatusOr<bool> RewriteEach(Module& module, OpTrait trait, RewriteFunction rewrite);

// Replaces every `opcode` in the module with what `expand` builds from it, unless that is null.
using ExpandFunction = absl::FunctionRef<Instruction*(const Instruction&, Builder&)>;
absl::StatusOr<bool> ExpandEach(Module& module, Opcode opcode, ExpandFunction expand);

// The arrays that `op` produces: itself, or each element of its tuple.
Instructions ResultsOf(Builder& b, Instruction* op);

// Replaces `op`, whether an array or a flat tuple, by an array for each of its results.
void ReplaceResults(Builder& b, Instruction& op, InstructionSpan results);

// The inverse of ResultsOf: one value of the form of `op`, from an array for each of its results.
Instruction* AsResultOf(const Instruction& op, InstructionSpan arrays, Builder& b);

// Whether `function` works on arrays of `dims`, and makes each element of its results from the same
// element of its parameters.
bool IsElementwiseFunction(const Computation& function, const Dims& dims = {});

// The error for an op that makes a combiner or comparator other than that.
absl::Status NotInScalarFunctions(const Instruction& op);

// Applies such a function to each element of arrays of one size, which may be any.
Instructions ApplyElementwise(Builder& b, const Computation& function, InstructionSpan arguments);

}  // namespace meshloom
