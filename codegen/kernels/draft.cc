#include "codegen/kernels/draft.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "runtime/host/overlap.h"

namespace meshloom {

Dims JoinDimensions(TileProgram& program, Dims parts) {
  const PerDimension all(program);
  Dims kept;
  for (size_t minor = 0; minor < program.dims.size(); ++minor) {
    const int64_t size = program.dims[minor];
    const size_t major = minor - 1;
    const bool joins = minor > 0 && parts[major] == parts[minor] &&
                       std::ranges::all_of(all.strides,
                                           [&](const Dims* each) {
                                             return (*each)[major] == (*each)[minor] * size;
                                           }) &&
                       std::ranges::all_of(all.boxes, [&](const Box* box) {
                         return box->low[minor] == 0 && box->high[minor] == size;
                       });
    if (joins) {
      program.dims[minor] *= program.dims[major];
      for (Box* box : all.boxes) {
        box->low[minor] = box->low[major] * size;
        box->high[minor] = box->high[major] * size;
      }
      kept.pop_back();
    }
    kept.push_back(minor);
  }
  KeepDimensions(program, kept);
  return Pick(parts, kept);
}

void FollowStoreOrder(TileProgram& program) {
  Dims order = Sequence(0, program.dims.size());
  std::erase_if(order, [&](int64_t d) { return program.dims[d] == 1; });
  if (order.empty()) order = {0};
  const Dims& strides = program.stores[0].to.affine.strides;
  std::ranges::sort(order, std::greater(), [&](int64_t d) { return std::pair(strides[d], -d); });
  KeepDimensions(program, order);
  JoinDimensions(program, Dims(order.size()));
}

bool TryInPlace(KernelDraft& draft, int output) {
  const View& written = draft.views[output];
  const IndexMap& store = std::ranges::find(draft.program.stores, output, [](const Store& each) {
                            return each.to.parameter;
                          })->to;
  bool one_point_each = true;
  for (size_t d = 0; d < draft.program.dims.size(); ++d) {
    one_point_each &= store.affine.strides[d] != 0 || draft.program.dims[d] == 1;
  }
  std::vector<IndexMap*> loads;
  bool possible = true;
  ForEachAccess(draft.program, [&](IndexMap& map, bool is_store) {
    const View& read = draft.views[map.parameter];
    if (is_store || !MayOverlap(read, written)) return;
    loads.push_back(&map);
    possible &= one_point_each && read.type == written.type && read.offset == written.offset &&
                map.affine == store.affine && map.dynamic == store.dynamic;
  });
  if (!possible) return false;
  for (IndexMap* load : loads) load->parameter = output;
  return true;
}

}  // namespace meshloom
