#pragma once

// Spells HLO's elementwise ops, on any stored type, in the kernel language's seven.

#include "codegen/kernels/value_builder.h"
#include "ir/analysis/queries.h"
#include "ir/graph.h"

namespace meshloom {

// `op` is elementwise, or a bitcast-convert that keeps the width.
ValueId EmitElementwise(ValueBuilder& values, const Instruction& op, absl::Span<const ValueId> x,
                        Rounding rounding = Rounding::kEveryOp);

// A commutative op on values of `type`, which are left unrounded and unwrapped.
ValueId EmitCombiner(ValueBuilder& values, Opcode opcode, ValueId a, ValueId b);

// The combiner or comparator of `caller`.
absl::StatusOr<ScalarFunction> EmitScalarFunction(const Instruction& caller);

}  // namespace meshloom
