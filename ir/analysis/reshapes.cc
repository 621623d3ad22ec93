#include "ir/analysis/reshapes.h"

namespace meshloom {

std::optional<Dims> DimsAfterReshape(DimSpan from, DimSpan to, DimSpan dims) {
  const Dims from_strides = RowMajorStrides(from);
  const Dims to_strides = RowMajorStrides(to);
  Dims places;
  for (int64_t dim : dims) {
    int64_t place = 0;
    while (place < to.size() &&
           (to[place] != from[dim] || to_strides[place] != from_strides[dim])) {
      ++place;
    }
    if (place == to.size()) return std::nullopt;
    places.push_back(place);
  }
  return places;
}

}  // namespace meshloom
