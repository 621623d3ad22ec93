#include "runtime/host/copy_planes.h"

#include <algorithm>

namespace meshloom {

CopyPlanes::CopyPlanes(const HostCopy& copy) : row_bytes_(ByteWidth(copy.to.type)) {
  const int64_t width = row_bytes_;
  for (size_t d = copy.to.dims.size(); d-- > 0;) {
    const Axis axis = {copy.to.dims[d], {copy.from.strides[d] * width, copy.to.strides[d] * width}};
    const auto continues = [&](int64_t size, Offsets stride) {
      return axis.stride.from == size * stride.from && axis.stride.to == size * stride.to;
    };
    if (axis.size == 1) continue;
    if (planes_.empty() && continues(row_bytes_, {1, 1})) {
      row_bytes_ *= axis.size;
    } else if (!planes_.empty() && continues(planes_.back().size, planes_.back().stride)) {
      planes_.back().size *= axis.size;
    } else {
      planes_.push_back(axis);
    }
  }
  // The rows are the longest axis whose pitches CUDA accepts.
  const auto rows_along = [&](const Axis& axis) {
    const auto [least, most] = std::minmax(axis.stride.from, axis.stride.to);
    return least >= row_bytes_ && most <= INT32_MAX ? axis.size : 0;
  };
  const auto as_rows = std::ranges::max_element(planes_, {}, rows_along);
  if (as_rows == planes_.end() || rows_along(*as_rows) == 0) return;
  rows_ = *as_rows;
  planes_.erase(as_rows);
}

int64_t CopyPlanes::count() const {
  int64_t count = 1;
  for (const Axis& axis : planes_) count *= axis.size;
  return count;
}

CopyPlanes::Offsets CopyPlanes::StartOf(int64_t plane) const {
  Offsets start;
  for (const Axis& axis : planes_) {
    start.from += plane % axis.size * axis.stride.from;
    start.to += plane % axis.size * axis.stride.to;
    plane /= axis.size;
  }
  return start;
}

}  // namespace meshloom
