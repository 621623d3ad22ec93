#include "spmd/collectives/form_reduce_scatters.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/queries.h"
#include "spmd/collectives/matching.h"

namespace meshloom {
namespace {

// The part of an array that each device keeps.
struct Kept {
  std::vector<Dims> starts;  // [dim][device]
  Dims sizes;
};

// The same elements, in the operand of a reshape, if they make a box there too. They do where
// each cut dimension begins where one of the operand's does.
std::optional<Kept> BeforeReshape(const Instruction& reshape, const Kept& kept) {
  const Dims& before = reshape.operand(0)->dims();
  const Dims old_strides = RowMajorStrides(before);
  const Dims new_strides = RowMajorStrides(reshape.dims());
  Kept result{std::vector<Dims>(before.size(), Dims(kept.starts[0].size(), 0)), before};
  for (size_t dim = 0; dim < kept.sizes.size(); ++dim) {
    if (kept.sizes[dim] == reshape.dims()[dim]) continue;
    const int64_t stride = new_strides[dim];
    size_t old = 0;
    while (old_strides[old] >= stride * reshape.dims()[dim]) ++old;
    auto is_aligned = [&](int64_t index) { return index * stride % old_strides[old] == 0; };
    if (old_strides[old] * before[old] != stride * reshape.dims()[dim] ||
        !is_aligned(kept.sizes[dim]) || !std::ranges::all_of(kept.starts[dim], is_aligned)) {
      return std::nullopt;
    }
    result.sizes[old] = kept.sizes[dim] * stride / old_strides[old];
    result.starts[old] = kept.starts[dim];
    for (int64_t& start : result.starts[old]) start = start * stride / old_strides[old];
  }
  return result;
}

std::optional<Kept> Before(const Instruction& op, const Kept& kept) {
  if (op.is(Opcode::kReshape)) return BeforeReshape(op, kept);
  if (op.is(Opcode::kConvert)) return kept;
  if (!op.is(Opcode::kTranspose)) return std::nullopt;
  Kept result;
  for (int64_t dim : InversePermutation(op.as<DimensionsAttrs>().dimensions)) {
    result.starts.push_back(kept.starts[dim]);
    result.sizes.push_back(kept.sizes[dim]);
  }
  return result;
}

// How the groups of an all-reduce divide one dimension: `count` adjacent parts from `base`.
struct Division {
  int64_t count = 0;
  Dims base;                     // By device.
  std::vector<Dims> scatterers;  // Groups with one device for each part, in order.
  std::vector<Dims> sharers;     // Groups that keep the same part.
};

std::optional<Division> Divide(const DeviceGroups& groups, const Dims& starts, int64_t size) {
  Division division{.base = starts};
  for (const Dims& group : groups.groups()) {
    const auto [first, last] = std::ranges::minmax(Pick(starts, group));
    const int64_t count = (last - first) / size + 1;
    if (group.size() != groups.group_size() || group.size() % count != 0) return std::nullopt;
    if (division.count != 0 && division.count != count) return std::nullopt;
    division.count = count;
    std::vector<Dims> sharers(count);
    for (int64_t device : group) {
      if ((starts[device] - first) % size != 0) return std::nullopt;
      sharers[(starts[device] - first) / size].push_back(device);
      division.base[device] = first;
    }
    const int64_t copies = group.size() / count;
    const size_t made = division.scatterers.size();
    division.scatterers.resize(made + copies);
    for (Dims& devices : sharers) {
      if (devices.size() != copies) return std::nullopt;
      for (int64_t i = 0; i < copies; ++i) division.scatterers[made + i].push_back(devices[i]);
      division.sharers.push_back(std::move(devices));
    }
  }
  return division;
}

// Just the kept part of the all-reduce's result; null if that saves nothing.
Instruction* ReduceKeptPart(const Instruction& reduce, Kept kept, Builder& builder) {
  DeviceGroups groups = GroupsInDeviceIds(reduce);
  Kept needed{kept.starts, reduce.dims()};  // By the device's whole group.
  std::vector<std::pair<int64_t, DeviceGroups>> scatters;
  for (size_t dim = 0; dim < kept.sizes.size(); ++dim) {
    // Slicing before the reduction is only right where the whole of the original group agrees.
    const std::optional<Division> outer =
        Divide(GroupsInDeviceIds(reduce), kept.starts[dim], kept.sizes[dim]);
    std::optional<Division> division = Divide(groups, kept.starts[dim], kept.sizes[dim]);
    if (!outer || !division || outer->base != division->base || outer->count != division->count) {
      std::ranges::fill(needed.starts[dim], 0);
      continue;
    }
    needed.starts[dim] = division->base;
    needed.sizes[dim] = division->count * kept.sizes[dim];
    std::ranges::fill(kept.starts[dim], 0);
    if (division->count == 1) continue;
    scatters.emplace_back(dim, DeviceGroups(std::move(division->scatterers)));
    groups = DeviceGroups(std::move(division->sharers));
  }
  if (scatters.empty() && needed.sizes == reduce.dims()) return nullptr;

  Instruction* x = SliceByDevice(builder, reduce.operand(0), needed.starts, needed.sizes);
  for (const auto& [dim, scatterers] : scatters) {
    x = builder.ReduceScatter(x, reduce.called[0], dim, scatterers);
  }
  x = builder.AllReduce(x, reduce.called[0], std::move(groups));
  return SliceByDevice(builder, x, kept.starts, kept.sizes);
}

absl::StatusOr<bool> Rewrite(Instruction& slice) {
  std::optional<std::vector<Dims>> starts = StartsByDevice(slice);
  if (!starts || starts->empty() || slice.shape.element_count() == 0) return false;
  std::optional<Kept> kept = Kept{*std::move(starts), slice.dims()};
  std::vector<std::pair<const Instruction*, Dims>> between;  // With the sizes that each will have.
  const Instruction* value = slice.operand(0);
  for (; !value->is(Opcode::kAllReduce); value = value->operand(0)) {
    if (!IsReadOnce(*value) || value->shape.element_count() == 1) return false;
    between.emplace_back(value, kept->sizes);
    kept = Before(*value, *kept);
    if (!kept) return false;
  }
  if (!IsReadOnce(*value)) return false;

  Builder builder(*value);
  Instruction* result = ReduceKeptPart(*value, *std::move(kept), builder);
  if (result == nullptr) return false;
  std::ranges::reverse(between);
  for (const auto& [op, sizes] : between) {
    result = slice.parent().AddClone(*op, {result});
    result->shape = op->shape.WithDims(sizes);
  }
  MESHLOOM_TRY(builder.status());
  slice.ReplaceWith(result);
  return true;
}

}  // namespace

absl::StatusOr<bool> FormReduceScatters(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      MESHLOOM_ASSIGN(const bool rewritten, Rewrite(*op));
      changed |= rewritten;
    }
  }
  return changed;
}

}  // namespace meshloom
