#pragma once

// A strided copy as the two-dimensional copies that a copy engine takes.

#include <cstdint>
#include <vector>

#include "runtime/host/host_program.h"

namespace meshloom {

class CopyPlanes {
 public:
  // Distances in bytes, at each end of the copy.
  struct Offsets {
    int64_t from = 0;
    int64_t to = 0;
  };

  explicit CopyPlanes(const HostCopy& copy);

  // Each plane is `rows` runs of `row_bytes`, a `pitch` apart.
  int64_t row_bytes() const { return row_bytes_; }
  int64_t rows() const { return rows_.size; }
  Offsets pitch() const { return rows_.stride; }

  int64_t count() const;
  Offsets StartOf(int64_t plane) const;

 private:
  struct Axis {
    int64_t size = 1;
    Offsets stride;
  };

  int64_t row_bytes_;
  Axis rows_;
  std::vector<Axis> planes_;
};

}  // namespace meshloom
