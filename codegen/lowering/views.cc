#include "codegen/lowering/views.h"

#include <algorithm>
#include <utility>

#include "ir/analysis/strides.h"
#include "runtime/host/overlap.h"

namespace meshloom {
namespace {

// The terms of `offset` that need counters, and the rest.
std::pair<HostExpr, HostExpr> MovingAndFixed(const HostExpr& offset) {
  if (offset.kind() == HostExpr::Kind::kAdd && !offset.operand(1).DependsOnCounters()) {
    return {offset.operand(0), offset.operand(1)};
  }
  return {offset, 0};
}

}  // namespace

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

bool IsWholeBuffer(const View& view, const HostProgram& program) {
  return view.is_dense() && view.byte_size() == program.buffers[view.buffer].bytes;
}

bool MayOverlapInOneTrip(const View& a, const View& b) {
  if (!MayOverlap(a, b)) return false;
  if (!a.offset.DependsOnCounters() || !b.offset.DependsOnCounters()) return true;
  const auto [a_moving, a_fixed] = MovingAndFixed(a.offset);
  const auto [b_moving, b_fixed] = MovingAndFixed(b.offset);
  return a_moving != b_moving || MayOverlap({a.buffer, a.type, a_fixed, a.dims, a.strides},
                                            {b.buffer, b.type, b_fixed, b.dims, b.strides});
}

bool MayOverlapAny(const View& view, absl::Span<const View> others) {
  return std::ranges::any_of(others,
                             [&](const View& other) { return MayOverlapInOneTrip(view, other); });
}

}  // namespace meshloom
