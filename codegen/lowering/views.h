#pragma once

// Views derived from other views.

#include <optional>

#include "ir/values/shape.h"
#include "runtime/host/host_program.h"
#include "runtime/host/view.h"

namespace meshloom {

View DenseView(BufferId buffer, const Shape& shape);
View Transposed(View view, DimSpan permutation);
std::optional<View> Reshaped(View view, const Dims& dims);

// The box of `sizes` elements whose first is at `starts`.
View Windowed(View view, absl::Span<const HostExpr> starts, const Dims& sizes);

// Whether the two name the same elements in the same order.
bool SameElements(const View& a, const View& b);

bool IsWholeBuffer(const View& view, const HostProgram& program);

// MayOverlap, which also tells apart two parts of one slice that moves from trip to trip.
bool MayOverlapInOneTrip(const View& a, const View& b);
bool MayOverlapAny(const View& view, absl::Span<const View> others);

}  // namespace meshloom
