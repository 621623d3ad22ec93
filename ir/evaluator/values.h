#pragma once

// What an instruction evaluates to on each device.

#include <memory>
#include <optional>
#include <vector>

#include "ir/evaluator/arrays.h"
#include "ir/evaluator/jitter.h"
#include "ir/graph.h"

namespace meshloom::evaluator {

// An array or a tuple; a token is an empty tuple. Devices that are known to hold the same value
// share one object, so work on it is done once.
struct Value {
  Literal array;
  std::vector<std::shared_ptr<const Value>> elements;
};
using ValuePtr = std::shared_ptr<const Value>;

// By device id; null for a device that control flow has taken elsewhere.
using PerDevice = std::vector<ValuePtr>;

ValuePtr ArrayValue(Literal array);
// Nests `leaves` as `shape` does. Tokens have no leaf.
ValuePtr FromLeaves(const Shape& shape, ArraySpan leaves);
Arrays LeavesOf(const Value& value);

// The ops below make devices meet. They are evaluated for the `running` devices, and it is an
// error if one of those would wait for a device that is not running.
absl::StatusOr<PerDevice> EvaluateCollective(const Instruction& op,
                                             absl::Span<const PerDevice> operands, DimSpan running,
                                             const std::optional<Jitter>& jitter);
absl::StatusOr<PerDevice> EvaluateManualEdge(const Instruction& op, const PerDevice& operand,
                                             DimSpan running);
absl::Status NeverArrives(int64_t waiting, int64_t absent);

}  // namespace meshloom::evaluator
