#pragma once

// Arrays that a counted loop goes through a slice a trip, as a scan does its inputs and outputs.

#include <cstdint>
#include <optional>

#include "ir/analysis/host_scalars.h"
#include "ir/graph.h"

namespace meshloom {

// An order in which the trips visit every slice of an array once.
struct SliceOrder {
  int64_t dim = 0;
  bool backwards = false;

  bool operator==(const SliceOrder&) const = default;
};

// The order, if `access`, a dynamic-slice or dynamic-update-slice in the body of `loop`, has one.
std::optional<SliceOrder> OrderOfAccess(const Instruction& access, const Instruction& loop,
                                        const HostScalars& host);

// These take a loop whose state is flat.

// The order, if the loop overwrites all of this element of its state and reads none of it.
std::optional<SliceOrder> OrderOfWrites(const Instruction& loop, int64_t index,
                                        const HostScalars& host);

// The order, if the element never changes and each trip reads only its own slice.
std::optional<SliceOrder> OrderOfReads(const Instruction& loop, int64_t index,
                                       const HostScalars& host);

// The instructions of `computation` that take this element from its parameter.
Instructions ElementsOfParameter(const Computation& computation, int64_t index);

}  // namespace meshloom
