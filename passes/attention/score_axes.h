#pragma once

// Names for the dimensions of an array of scores that outlast transposes and reshapes.
//
// An array's layout is a list of axes, major first, that runs through its elements in row-major
// order. A reshape leaves it as it is. An axis is split in two where some array's dimensions cut
// through it, so a list that was made earlier needs refining before it is compared.

#include <optional>
#include <vector>

#include "ir/ops/composite/attention.h"

namespace meshloom::attention {

class ScoreAxes {
 public:
  // An empty list for a size of one.
  Dims Add(int64_t size);
  Dims Refined(DimSpan axes) const;
  const Dims& sizes() const { return sizes_; }
  int64_t SizeOf(DimSpan axes) const { return Product(Pick(sizes_, axes)); }

  // The axes of each of `dims`. Nothing if one ends where an axis cannot be split.
  std::optional<std::vector<Dims>> ByDim(DimSpan layout, DimSpan dims);
  // The layout of the operand of a transpose, a reshape or a broadcast, given that of its result.
  std::optional<Dims> OfOperand(const Instruction& move, DimSpan layout);
  // The reverse, for a transpose or a reshape.
  std::optional<Dims> OfResult(const Instruction& move, DimSpan layout);

  // `value` with a dimension for each axis of its layout.
  OnAxes Unfold(Builder& b, Instruction* value, DimSpan layout) const;

  // These refine both lists, and keep the order of the first.
  Dims Common(DimSpan a, DimSpan b) const;
  Dims Without(DimSpan a, DimSpan b) const;
  Dims Union(DimSpan a, DimSpan b) const { return Concat(Refined(a), Without(b, a)); }
  bool Meet(DimSpan a, DimSpan b) const { return !Common(a, b).empty(); }
  bool Includes(DimSpan a, DimSpan b) const { return Without(b, a).empty(); }
  // The last of the largest, alone. Empty if `axes` is.
  Dims Longest(DimSpan axes) const;

 private:
  // By axis.
  Dims sizes_;
  std::vector<Dims> parts_;
};

// The axes of some dimensions, in turn.
Dims Join(const std::vector<Dims>& by_dim, DimSpan dims);

}  // namespace meshloom::attention
