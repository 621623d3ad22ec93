#pragma once

// A kernel: tile programs, a contraction, attention, or a named algorithm with a scalar function
// inside. The arrays of a named algorithm are dense, and any scratch memory it needs is the
// backend's to provide.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "runtime/kernel/attention.h"
#include "runtime/kernel/contraction.h"
#include "runtime/kernel/tile_program.h"

namespace meshloom {

enum class Access : uint8_t { kRead, kWrite, kReadWrite };

// Elements written through one parameter are not accessed through another.
struct KernelParameter {
  ElementType type = ElementType::kF32;
  Access access = Access::kRead;
  int64_t alignment = 1;  // Every launch passes an address that is a multiple of this.

  bool operator==(const KernelParameter&) const = default;
};

// Independent programs that share a launch.
struct TileKernel {
  std::vector<TileProgram> sections;

  bool operator==(const TileKernel&) const = default;
};

// Arrays of shape [outer, length, inner], seen as outer * inner lines along the middle.
struct Lines {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  bool operator==(const Lines&) const = default;
};

// Sorts each line of n inputs together, stably, and writes the first `keep` elements to n outputs
// of shape [outer, keep, inner]. `less` takes a0, b0, a1, b1, ...
struct SortKernel {
  Lines lines;
  int64_t keep = 0;
  ScalarFunction less;

  bool operator==(const SortKernel&) const = default;
};

// Writes the inclusive running combination along each line of n inputs to n outputs. The combiner
// takes the n earlier values and then the n later ones.
struct ScanKernel {
  Lines lines;
  bool reverse = false;
  ScalarFunction combiner;

  bool operator==(const ScanKernel&) const = default;
};

// Parameters: n targets, updated in place; s64 offsets[rows]; n updates[rows, window...]. Update
// [r, w] is combined into the target at offsets[r] + w . strides, or dropped if offsets[r] < 0.
// The combiner takes the n old values and then the n updates.
struct ScatterKernel {
  int64_t target_elements = 0;
  int64_t rows = 0;
  Dims window;
  Dims strides;
  bool unique = false;   // No two updates meet.
  bool aligned = false;  // Two windows either coincide or share no element.
  ScalarFunction combiner;

  bool operator==(const ScatterKernel&) const = default;
};

struct Kernel {
  std::string name;  // A unique C identifier.
  std::vector<KernelParameter> parameters;
  int scalar_count = 0;
  std::variant<TileKernel, SortKernel, ScanKernel, ScatterKernel, ContractionKernel,
               AttentionKernel>
      body;
};

}  // namespace meshloom
