#pragma once

// CUDA expressions for scalar values, in terms of device/prelude.cuh.

#include <string>
#include <vector>

#include "backend_gpu/source/writer.h"
#include "runtime/kernel/kernel.h"

namespace meshloom::gpu {

// The C++ type of a value in a register. That of a stored element is its name in HLO.
absl::string_view RegisterType(ElementType type);

// The type that holds a value in shared memory or in a shuffle, which move whole 32-bit words.
ElementType SlotType(ElementType type);

// The size of a struct with fields of these types.
int64_t RecordBytes(absl::Span<const ElementType> types);

// A list of values, and how those that are in scope are spelt. Copy it to enter a nested scope.
struct Scalars {
  explicit Scalars(absl::Span<const Value> values,
                   absl::Span<const KernelParameter> parameters = {})
      : values(values), parameters(parameters), names(values.size()) {}

  // The expression for a constant, compute or narrow value whose operands are in scope.
  std::string Expression(ValueId id) const;
  // The expression that converts a value to the stored type `type`.
  std::string Stored(ValueId id, ElementType type) const;
  // Brings a value into scope.
  void Define(ValueId id, std::string expression, Writer& out);

  absl::Span<const Value> values;
  absl::Span<const KernelParameter> parameters;
  std::vector<std::string> names;  // Empty for a value that is not in scope.
};

// Prints the statements of `function` and returns the names of its results.
std::vector<std::string> PrintFunction(const ScalarFunction& function,
                                       absl::Span<const std::string> arguments, Writer& out);

// Declares `record`, with fields x0, x1, ... for the combiner's results, and a lambda `name` that
// combines two of them. Returns the record's size.
int64_t PrintCombiner(const ScalarFunction& combiner, absl::string_view record,
                      absl::string_view name, Writer& out);

}  // namespace meshloom::gpu
