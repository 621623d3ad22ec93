#include "runtime/kernel/editing.h"

#include <utility>

namespace meshloom {

PerDimension::PerDimension(TileProgram& program) {
  ForEachAccess(program, [&](IndexMap& map, bool /*is_store*/) {
    strides.push_back(&map.affine.strides);
    if (map.mask) boxes.push_back(&*map.mask);
  });
  for (Value& value : program.values) {
    if (auto* index = std::get_if<IndexOp>(&value.op)) strides.push_back(&index->affine.strides);
    if (auto* inside = std::get_if<InsideOp>(&value.op)) boxes.push_back(&inside->box);
  }
}

void KeepDimensions(TileProgram& program, DimSpan dims) {
  const PerDimension all(program);
  program.dims = Pick(program.dims, dims);
  for (Dims* each : all.strides) *each = Pick(*each, dims);
  for (Box* box : all.boxes) *box = {Pick(box->low, dims), Pick(box->high, dims)};
}

void AppendDimension(TileProgram& program, int64_t size) {
  const PerDimension all(program);
  program.dims.push_back(size);
  for (Dims* each : all.strides) each->push_back(0);
  for (Box* box : all.boxes) {
    box->low.push_back(0);
    box->high.push_back(size);
  }
}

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

ValueId RemoveAllBut(TileProgram& program, ValueId kept) {
  program.stores = {{.value = kept}};
  RemoveDeadValues(program);
  return std::exchange(program.stores, {})[0].value;
}

}  // namespace meshloom
