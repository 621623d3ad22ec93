#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/values/literal.h"

namespace meshloom {

// Copies a box of elements between two arrays. Strides count elements, and may be zero or negative.
class StridedCopy {
 public:
  StridedCopy(ElementType type, DimSpan sizes, DimSpan from_strides, DimSpan to_strides);

  // The box starts `from_offset` and `to_offset` elements into the arrays.
  void Run(const std::byte* from, int64_t from_offset, std::byte* to, int64_t to_offset) const;

 private:
  struct Loop {
    int64_t size = 1;
    int64_t from_step = 0;
    int64_t to_step = 0;
  };

  void RunFrom(size_t depth, const std::byte* from, std::byte* to) const;
  void RunNibblesFrom(size_t depth, const std::byte* from, int64_t from_offset, std::byte* to,
                      int64_t to_offset) const;

  // Steps and runs count bytes, or nibbles for a 4-bit type.
  ElementType type_;
  int64_t run_;              // Contiguous on both sides.
  std::vector<Loop> loops_;  // Outermost first; never empty.
};

// The flat position of `index` in an array with these strides.
int64_t FlatOffset(DimSpan index, DimSpan strides);

// Copies the box of `sizes` at `from_starts` in one array to `to_starts` in another.
void CopyBox(const Literal& from, DimSpan from_starts, Literal& to, DimSpan to_starts,
             DimSpan sizes);

}  // namespace meshloom
