#include "codegen/kernels/draft.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

#include "runtime/host/overlap.h"

namespace meshloom {
namespace {

// Everything in a program that has an entry for each dimension.
struct PerDimension {
  std::vector<Dims*> strides;
  std::vector<Box*> boxes;

  explicit PerDimension(TileProgram& program) {
    ForEachAccess(program, [&](IndexMap& map, bool /*is_store*/) {
      strides.push_back(&map.affine.strides);
      if (map.mask) boxes.push_back(&*map.mask);
    });
    for (Value& value : program.values) {
      if (auto* index = std::get_if<IndexOp>(&value.op)) strides.push_back(&index->affine.strides);
      if (auto* inside = std::get_if<InsideOp>(&value.op)) boxes.push_back(&inside->box);
    }
  }

  void Keep(TileProgram& program, DimSpan dims) const {
    program.dims = Pick(program.dims, dims);
    for (Dims* each : strides) *each = Pick(*each, dims);
    for (Box* box : boxes) *box = {Pick(box->low, dims), Pick(box->high, dims)};
  }
};

}  // namespace

void RenameOperands(Value& value, const std::vector<ValueId>& renamed) {
  if (auto* compute = std::get_if<ComputeOp>(&value.op)) {
    for (ValueId& operand : compute->operands) operand = renamed[operand];
  } else if (auto* narrow = std::get_if<NarrowOp>(&value.op)) {
    narrow->operand = renamed[narrow->operand];
  }
}

void ForEachAccess(TileProgram& program, absl::FunctionRef<void(IndexMap&, bool)> visit) {
  for (Value& value : program.values) {
    if (auto* load = std::get_if<LoadOp>(&value.op)) visit(load->from, false);
  }
  for (Store& store : program.stores) visit(store.to, true);
}

void RemoveDeadValues(TileProgram& program) {
  std::vector<bool> live(program.values.size());
  for (const Store& store : program.stores) {
    live[store.value] = true;
    if (store.to.dynamic != kNoValue) live[store.to.dynamic] = true;
  }
  for (size_t id = live.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (ValueId operand : OperandsOf(program.values[id], program.reductions)) live[operand] = true;
  }

  std::vector<ValueId> renamed(live.size(), kNoValue);
  std::vector<int> renamed_reductions(program.reductions.size(), -1);
  std::vector<Value> values;
  std::vector<Reduction> reductions;
  for (size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    renamed[id] = values.size();
    Value& value = values.emplace_back(std::move(program.values[id]));
    RenameOperands(value, renamed);
    auto* reduce = std::get_if<ReduceOp>(&value.op);
    if (reduce == nullptr) continue;
    int& number = renamed_reductions[reduce->reduction];
    if (number < 0) {
      number = reductions.size();
      Reduction& kept = reductions.emplace_back(std::move(program.reductions[reduce->reduction]));
      for (ValueId& input : kept.inputs) input = renamed[input];
      for (ValueId& identity : kept.identities) identity = renamed[identity];
    }
    reduce->reduction = number;
  }
  program.values = std::move(values);
  program.reductions = std::move(reductions);
  for (Store& store : program.stores) store.value = renamed[store.value];
  ForEachAccess(program, [&](IndexMap& map, bool /*is_store*/) {
    if (map.dynamic != kNoValue) map.dynamic = renamed[map.dynamic];
  });
}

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
  all.Keep(program, kept);
  return Pick(parts, kept);
}

void FollowStoreOrder(TileProgram& program) {
  Dims order = Sequence(0, program.dims.size());
  std::erase_if(order, [&](int64_t d) { return program.dims[d] == 1; });
  if (order.empty()) order = {0};
  const Dims& strides = program.stores[0].to.affine.strides;
  std::ranges::sort(order, std::greater(), [&](int64_t d) { return std::pair(strides[d], -d); });
  PerDimension(program).Keep(program, order);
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
