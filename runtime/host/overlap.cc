#include "runtime/host/overlap.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace meshloom {
namespace {

// The bytes of a view as nested repetitions: `sizes[i]` copies, `strides[i]` bytes apart, of what
// follows. Strides decrease.
struct Footprint {
  Dims sizes;
  Dims strides;

  explicit Footprint(const View& view) {
    std::vector<std::pair<int64_t, int64_t>> dims = {{1, ByteWidth(view.type)}};
    for (size_t d = 0; d < view.dims.size(); ++d) {
      if (view.dims[d] > 1 && view.strides[d] != 0) {
        dims.emplace_back(view.strides[d] * ByteWidth(view.type), view.dims[d]);
      }
    }
    std::sort(dims.begin(), dims.end(), std::greater());
    for (const auto& [stride, size] : dims) {
      strides.push_back(stride);
      sizes.push_back(size);
    }
  }

  // How far the dimensions with strides that `period` does not divide reach; 0 counts them all.
  int64_t Extent(int64_t period = 0) const {
    int64_t extent = 1;
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (period == 0 || strides[d] % period != 0) extent += (sizes[d] - 1) * strides[d];
    }
    return extent;
  }
};

// Whether `b`, starting `distance` bytes after `a`, provably misses it: outright, or modulo one of
// their strides, which is how two boxes of an array miss each other.
bool Disjoint(const Footprint& a, const Footprint& b, int64_t distance) {
  if (distance >= a.Extent() || -distance >= b.Extent()) return true;
  for (int64_t period : Concat(a.strides, b.strides)) {
    const int64_t phase = (distance % period + period) % period;
    if (phase >= a.Extent(period) && phase + b.Extent(period) <= period) return true;
  }
  return false;
}

int64_t DevicesToTry(const HostExpr& offset) {
  return offset.kind() == HostExpr::Kind::kDeviceTable ? offset.table().size() : 1;
}

}  // namespace

bool MayOverlap(const View& a, const View& b) {
  if (a.buffer != b.buffer || a.element_count() == 0 || b.element_count() == 0) return false;
  if (a.offset.DependsOnCounters() || b.offset.DependsOnCounters()) return true;
  if (const auto a_start = a.offset.AsConstant(), b_start = b.offset.AsConstant();
      a_start && b_start &&
      (*a_start + ByteExtent(a) <= *b_start || *b_start + ByteExtent(b) <= *a_start)) {
    return false;
  }
  const Footprint first(a);
  const Footprint second(b);
  const int64_t devices = std::max(DevicesToTry(a.offset), DevicesToTry(b.offset));
  // The pieces of a ring lie at one of two distances, whatever the number of devices.
  std::optional<int64_t> cleared, cleared_before;
  for (int64_t device = 0; device < devices; ++device) {
    const int64_t distance = b.offset.Evaluate(device, {}) - a.offset.Evaluate(device, {});
    if (distance == cleared || distance == cleared_before) continue;
    if (!Disjoint(first, second, distance)) return true;
    cleared_before = std::exchange(cleared, distance);
  }
  return false;
}

}  // namespace meshloom
