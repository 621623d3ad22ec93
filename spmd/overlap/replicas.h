#pragma once

#include <map>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "ir/graph.h"

namespace meshloom::overlap {

// Finds which devices of a partitioned module compute the very same value. Such copies must stay
// equal to the bit, so their sums may not be taken in an order that depends on the device.
class Replicas {
 public:
  explicit Replicas(const Module& module);

  // Whether two devices of one group hold the same `value`, as the module stood when analysed.
  bool AnyWithin(const Instruction& value, const DeviceGroups& groups) const;
  // Whether all devices of each group do.
  bool AllWithin(const Instruction& value, const DeviceGroups& groups) const;

 private:
  // Numbers a way of sorting the devices into classes that hold equal values.
  using Classes = int;
  // One for each element of a tuple.
  using Leaves = std::vector<Classes>;

  // Devices with equal keys share a class.
  Classes Classify(absl::FunctionRef<Dims(int64_t device)> key);
  Classes Refine(Classes a, Classes b);
  Leaves RefineEach(Leaves a, const Leaves& b);

  Leaves Visit(const Computation& computation, absl::Span<const Leaves> parameters);
  Leaves Infer(const Instruction& op);
  Classes AfterCollective(const Instruction& op, Classes operand);

  int64_t devices_;
  std::map<Dims, Classes> numbers_;
  std::vector<const Dims*> class_of_;  // By number, then device.
  absl::flat_hash_map<std::pair<Classes, Classes>, Classes> refinements_;
  absl::flat_hash_map<const Instruction*, Leaves> values_;
};

}  // namespace meshloom::overlap
