#include "codegen/lowering/views.h"

#include <algorithm>

#include "ir/analysis/strides.h"
#include "runtime/host/overlap.h"

namespace meshloom {

View DenseView(BufferId buffer, const Shape& shape) {
  return {buffer, shape.type(), 0, shape.dims(), RowMajorStrides(shape.dims())};
}

View Transposed(View view, DimSpan permutation) {
  view.dims = Pick(view.dims, permutation);
  view.strides = Pick(view.strides, permutation);
  return view;
}

std::optional<View> Reshaped(View view, const Dims& dims) {
  std::optional<Dims> strides = ReshapeStrides(view.dims, view.strides, dims);
  if (!strides) return std::nullopt;
  view.dims = dims;
  view.strides = *std::move(strides);
  return view;
}

View Windowed(View view, absl::Span<const HostExpr> starts, const Dims& sizes) {
  view.dims = sizes;
  if (view.element_count() == 0) return view;
  for (size_t d = 0; d < starts.size(); ++d) {
    view.offset = view.offset + starts[d] * (view.strides[d] * ByteWidth(view.type));
  }
  return view;
}

bool SameElements(const View& a, const View& b) {
  if (a.buffer != b.buffer || a.type != b.type || a.dims != b.dims || a.offset != b.offset) {
    return false;
  }
  for (size_t d = 0; d < a.dims.size(); ++d) {
    if (a.dims[d] > 1 && a.strides[d] != b.strides[d]) return false;
  }
  return true;
}

bool MayOverlapAny(const View& view, absl::Span<const View> others) {
  return std::ranges::any_of(others, [&](const View& other) { return MayOverlap(view, other); });
}

}  // namespace meshloom
