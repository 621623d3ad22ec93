#include "spmd/attention/split_sequence.h"

#include <algorithm>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/queries.h"

namespace meshloom {

std::optional<SplitSequence> SplitSequence::Of(Instruction& op) {
  SplitSequence split = {Attention::Of(op)};
  Attention& form = split.shards;
  if (form.row_groups.empty() || form.row_rank == 0 || form.blocks ||
      (form.softmax && form.softmax->least != nullptr)) {
    return std::nullopt;
  }
  const auto take = [&](Instruction* collective, Opcode opcode, std::optional<int64_t> dim) {
    if (collective == nullptr || !collective->is(opcode) || !collective->shape.is_array())
      return false;
    if (std::ranges::count(split.collectives, collective) == 0)
      split.collectives.push_back(collective);
    return GroupsInDeviceIds(*collective) == form.row_groups &&
           collective->as<CollectiveAttrs>().dimensions[0] == dim;
  };
  for (OnAxes* matrix : form.ColumnMatrices()) {
    if (!take(matrix->value, Opcode::kAllGather, matrix->DimOf(form.last_column_axis())))
      return std::nullopt;
    matrix->value = matrix->value->operand(0);
  }
  form.sizes.back() /= split.devices();

  for (const Instruction* value : ResultValues(op)) {
    const size_t number = split.results.size();
    Instruction*& result =
        split.results.emplace_back(value != nullptr ? op.parent().Find(value->id()) : nullptr);
    if (result == nullptr || !form.IsDown(number)) continue;
    result = OnlyUser(*result);
    if (!take(result, Opcode::kReduceScatter, form.ResultAxes(number).size() - 1) ||
        CombinerOpcode(*result->called[0]) != Opcode::kAdd) {
      return std::nullopt;
    }
  }
  return split;
}

Instruction* SplitSequence::ByRank(Builder& b, DimSpan of_rank) const {
  Dims values = Sequence(0, b.computation().parent().device_count());
  for (int64_t& value : values)
    value = of_rank[std::max<int64_t>(shards.row_groups.PlaceOf(value).rank, 0)];
  return b.DeviceValue(std::move(values));
}

}  // namespace meshloom
