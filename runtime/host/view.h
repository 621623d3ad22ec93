#pragma once

#include <cstdint>

#include "ir/values/dims.h"
#include "ir/values/element_type.h"
#include "runtime/host/host_expr.h"

namespace meshloom {

using BufferId = int32_t;

// Strided elements of a buffer: the operand of a step.
struct View {
  BufferId buffer = -1;
  ElementType type = ElementType::kF32;
  HostExpr offset;  // In bytes, of element zero.
  Dims dims;
  Dims strides;  // In elements; none is negative.

  int64_t element_count() const { return Product(dims); }
  int64_t byte_size() const { return element_count() * ByteWidth(type); }
  // Whether it is one row-major run.
  bool is_dense() const;

  bool operator==(const View&) const = default;
};

// From a view's first byte to just past its last; zero if it is empty.
int64_t ByteExtent(const View& view);

}  // namespace meshloom
