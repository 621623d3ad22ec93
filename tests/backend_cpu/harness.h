#pragma once

#include <memory>
#include <vector>

#include "backend_cpu/job.h"
#include "ir/values/literal.h"
#include "ir/values/random_literal.h"

namespace meshloom::cpu {

// Runs a job on `arrays` in chunks of random sizes and order, with dirty scratch memory. Then runs
// it again on their first contents with other chunks, and expects the same bits.
void RunJob(const absl::StatusOr<std::unique_ptr<Job>>& job, absl::Span<Literal> arrays,
            DimSpan scalars = {});

// Small whole numbers, on which every type's sums are exact.
Literal SmallIntegers(ElementType type, int64_t count, Random& random, int64_t limit = 3);

std::vector<KernelParameter> ParametersOf(absl::Span<const Literal> arrays);

void ExpectSame(const Literal& actual, const std::vector<double>& expected);

// Appends to a list of values.
struct ValueList {
  ValueId Add(ElementType type, decltype(Value::op) op);
  ValueId Argument(ElementType type, int index) { return Add(type, ArgumentOp{index}); }
  ValueId Constant(ElementType type, double value);
  // The result has the type of the last operand.
  ValueId Apply(Opcode opcode, std::vector<ValueId> operands);
  ValueId Compare(Comparison direction, ValueId a, ValueId b);

  std::vector<Value>& values;
};

ScalarFunction Combiner(Opcode opcode, ElementType type);

}  // namespace meshloom::cpu
