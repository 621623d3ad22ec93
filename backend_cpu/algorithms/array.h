#pragma once

#include <vector>

#include "backend_cpu/primitives.h"
#include "runtime/kernel/kernel.h"

namespace meshloom::cpu {

// How to move the elements of one of an algorithm's arrays.
struct Array {
  explicit Array(ElementType type)
      : width(ByteWidth(type)),
        lane_bytes(LaneBytes(ComputeType(type))),
        widen(Widener(type)),
        narrow(Narrower(type)),
        copy_lanes(Copier(lane_bytes)) {}

  // Distances are in elements.
  Tile Stored(std::byte* base, int64_t offset, int64_t pitch, int64_t step) const {
    return {base + offset * width, pitch * width, step * width};
  }
  Tile Held(std::byte* lanes, int64_t pitch = 0) const {
    return {lanes, pitch * lane_bytes, lane_bytes};
  }

  int64_t width;
  int64_t lane_bytes;
  Mover widen;
  Mover narrow;
  Mover copy_lanes;
};

inline std::vector<Array> ArraysOf(absl::Span<const KernelParameter> parameters) {
  std::vector<Array> arrays;
  for (const KernelParameter& parameter : parameters) arrays.emplace_back(parameter.type);
  return arrays;
}

}  // namespace meshloom::cpu
