#pragma once

#include <memory>
#include <vector>

#include "ir/evaluator/values.h"
#include "ir/graph.h"

namespace meshloom::evaluator {

// What the interpreter keeps about a computation from one activation to the next, so that a loop
// over the slices of a large array takes time in proportion to its trips.
class Routine {
 public:
  explicit Routine(const Computation& computation);

  // Operands come first, but an op that may update an array in place waits for whatever else can
  // run, so that it is the array's last reader.
  const Instructions& order() const { return order_; }

  // Null unless `op` has the same operands as when it last ran. Then it is where to keep the
  // result, or to find it if that is not empty.
  PerDevice* Recall(const Instruction& op, absl::Span<const PerDevice> operands,
                    const Dims& devices);

 private:
  struct Memory {
    Dims devices;
    std::vector<std::weak_ptr<const Value>> operands;  // Holding them would prevent updates.
    PerDevice result;
  };

  Instructions order_;
  std::vector<Memory> memories_;  // By instruction id.
};

}  // namespace meshloom::evaluator
