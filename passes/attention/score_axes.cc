#include "passes/attention/score_axes.h"

#include <algorithm>
#include <ranges>

namespace meshloom::attention {

Dims ScoreAxes::Add(int64_t size) {
  if (size == 1) return {};
  sizes_.push_back(size);
  parts_.emplace_back();
  return {std::ssize(sizes_) - 1};
}

Dims ScoreAxes::Refined(DimSpan axes) const {
  Dims refined;
  for (const int64_t axis : axes) {
    refined = Concat(refined, parts_[axis].empty() ? Dims{axis} : Refined(parts_[axis]));
  }
  return refined;
}

std::optional<std::vector<Dims>> ScoreAxes::ByDim(DimSpan layout, DimSpan dims) {
  Dims rest = Refined(layout);
  std::ranges::reverse(rest);
  std::vector<Dims> by_dim;
  for (int64_t wanted : dims) {
    Dims& axes = by_dim.emplace_back();
    while (wanted > 1) {
      const int64_t axis = rest.back(), size = sizes_[axis];
      if (std::max(size, wanted) % std::min(size, wanted) != 0) return std::nullopt;
      rest.pop_back();
      if (size > wanted) {
        const Dims parts = {Add(wanted)[0], Add(size / wanted)[0]};
        parts_[axis] = parts;
        rest.insert(rest.end(), parts.rbegin(), parts.rend());
      } else {
        axes.push_back(axis);
        wanted /= size;
      }
    }
  }
  return by_dim;
}

std::optional<Dims> ScoreAxes::OfOperand(const Instruction& move, DimSpan layout) {
  if (move.is(Opcode::kReshape)) return Refined(layout);
  const std::optional<std::vector<Dims>> by_dim = ByDim(layout, move.dims());
  if (!by_dim) return std::nullopt;
  const Dims& dimensions = move.as<DimensionsAttrs>().dimensions;
  if (move.is(Opcode::kTranspose)) return Join(*by_dim, InversePermutation(dimensions));
  Dims kept;
  for (size_t dim = 0; dim < dimensions.size(); ++dim) {
    if (move.operand(0)->shape.dim(dim) > 1) kept.push_back(dimensions[dim]);
  }
  return Join(*by_dim, kept);
}

std::optional<Dims> ScoreAxes::OfResult(const Instruction& move, DimSpan layout) {
  if (move.is(Opcode::kReshape)) return Refined(layout);
  const std::optional<std::vector<Dims>> by_dim = ByDim(layout, move.operand(0)->dims());
  if (!by_dim) return std::nullopt;
  return Join(*by_dim, move.as<DimensionsAttrs>().dimensions);
}

OnAxes ScoreAxes::Unfold(Builder& b, Instruction* value, DimSpan layout) const {
  const Dims axes = Refined(layout);
  return {b.Reshape(value, Pick(sizes_, axes)), axes};
}

Dims ScoreAxes::Common(DimSpan a, DimSpan b) const { return Without(a, Without(a, b)); }

Dims ScoreAxes::Without(DimSpan a, DimSpan b) const {
  Dims kept = Refined(a);
  const Dims dropped = Refined(b);
  std::erase_if(kept, [&](int64_t axis) { return Contains(dropped, axis); });
  return kept;
}

Dims ScoreAxes::Longest(DimSpan axes) const {
  const Dims refined = Refined(axes);
  if (refined.empty()) return {};
  return {std::ranges::max(std::views::reverse(refined), {},
                           [&](int64_t axis) { return sizes_[axis]; })};
}

Dims Join(const std::vector<Dims>& by_dim, DimSpan dims) {
  Dims axes;
  for (const int64_t dim : dims) axes = Concat(axes, by_dim[dim]);
  return axes;
}

}  // namespace meshloom::attention
