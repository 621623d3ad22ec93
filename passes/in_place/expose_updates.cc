#include "passes/in_place/expose_updates.h"

#include <algorithm>
#include <optional>

#include "ir/analysis/host_scalars.h"
#include "ir/analysis/queries.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

// One element of a vector of indices: a scalar of the graph, or else a number.
struct KnownIndex {
  Instruction* scalar = nullptr;
  HostScalars::Range range;
};

std::optional<KnownIndex> IndexAt(Instruction* vector, int64_t position, const HostScalars& host) {
  using enum Opcode;
  while (!host.Contains(*vector)) {
    if (vector->is(kConstant) && vector->as<ConstantAttrs>().value) {
      const int64_t number = vector->as<ConstantAttrs>().value->GetInteger(position);
      return KnownIndex{nullptr, {number, number}};
    }
    const bool uniform = vector->is(kBroadcast) && vector->operand(0)->shape.rank() == 0;
    if (!uniform && !vector->is(kReshape) && !vector->is(kConcatenate)) return std::nullopt;
    if (uniform) position = 0;
    for (Instruction* part : vector->operands()) {
      vector = part;
      if (position < part->shape.element_count()) break;
      position -= part->shape.element_count();
    }
  }
  return KnownIndex{vector, host.RangeOf(*vector)};
}

// The start in each dimension of the target, or nothing unless the window is surely inside it.
std::optional<Instructions> StartsInBounds(Builder& b, const Instruction& scatter, DimSpan window,
                                           const HostScalars& host) {
  const Dims& indexed = scatter.as<ScatterAttrs>().scatter_dims_to_operand_dims;
  std::vector<KnownIndex> indices(window.size());
  for (size_t i = 0; i < indexed.size(); ++i) {
    const std::optional<KnownIndex> index = IndexAt(scatter.operand(1), i, host);
    const int64_t last = scatter.shape.dim(indexed[i]) - window[indexed[i]];
    if (!index || index->range.low < 0 || index->range.high > last || last > INT32_MAX) {
      return std::nullopt;
    }
    indices[indexed[i]] = *index;
  }
  Instructions starts;
  for (const auto& [scalar, range] : indices) {
    starts.push_back(scalar != nullptr ? b.Convert(scalar, ElementType::kS32) : b.Index(range.low));
  }
  return starts;
}

bool ScatterToUpdate(Builder& b, Instruction& scatter, const HostScalars& host) {
  const ScatterAttrs& attrs = scatter.as<ScatterAttrs>();
  if (scatter.shape.is_tuple() || !attrs.input_batching_dims.empty()) return false;
  Instruction* target = scatter.operand(0);
  Instruction* updates = scatter.operand(2);
  const Dims sizes = Pick(updates->dims(), attrs.update_window_dims);
  const Computation& combiner = *scatter.called[0];
  const bool sets = combiner.root() == combiner.parameters()[1];
  const std::optional<Opcode> opcode = CombinerOpcode(combiner);
  if ((!sets && !opcode) || Product(sizes) == 0 ||
      Product(sizes) != updates->shape.element_count()) {
    return false;
  }
  Dims window(target->shape.rank(), 1);
  const Dims window_dims = Complement(window.size(), attrs.inserted_window_dims);
  for (size_t i = 0; i < sizes.size(); ++i) window[window_dims[i]] = sizes[i];
  const std::optional<Instructions> starts = StartsInBounds(b, scatter, window, host);
  if (!starts) return false;
  Instruction* update = b.Reshape(updates, window);
  if (!sets) update = b.Binary(*opcode, b.DynamicSlice(target, *starts, window), update);
  scatter.ReplaceWith(b.DynamicUpdateSlice(target, update, *starts));
  return true;
}

// `target` with `update` applied to it if the scalar `wanted` holds.
Instruction* UpdateIf(Builder& b, Instruction* wanted, const Instruction& update,
                      Instruction* target) {
  if (update.is(Opcode::kDynamicUpdateSlice)) {
    const InstructionSpan starts = InstructionSpan(update.operands()).subspan(2);
    const Dims& window = update.operand(1)->dims();
    Instruction* chosen = b.Select(b.Broadcast(wanted, window), update.operand(1),
                                   b.DynamicSlice(target, starts, window));
    return b.DynamicUpdateSlice(target, chosen, starts);
  }
  // A scatter skips what is out of bounds.
  Instruction* indices = update.operand(1);
  indices =
      b.Select(b.Broadcast(wanted, indices->dims()), indices, b.FillInteger(indices->shape, -1));
  return b.Add(Opcode::kScatter, {target, indices, update.operand(2)}, update.attrs, update.called);
}

bool CanBeSkipped(const Instruction& update) {
  if (!update.is(Opcode::kScatter)) return update.is(Opcode::kDynamicUpdateSlice);
  return IsSigned(update.operand(1)->type()) &&
         !update.as<ScatterAttrs>().scatter_dims_to_operand_dims.empty();
}

// `value` and its earlier versions, as far as only the next version needs them.
Instructions VersionsOf(Instruction* value) {
  Instructions versions = {value};
  while (CanBeSkipped(*value) && OnlyUser(*value) != nullptr) {
    versions.push_back(value = value->operand(0));
  }
  return versions;
}

bool SelectToUpdate(Builder& b, Instruction& select) {
  Instruction* test = select.operand(0);
  if (test->is(Opcode::kBroadcast)) test = test->operand(0);
  if (test->shape.rank() != 0) return false;
  const Instructions sides[] = {VersionsOf(select.operand(1)), VersionsOf(select.operand(2))};
  const auto common = std::ranges::find_first_of(sides[0], sides[1]);
  if (common == sides[0].end()) return false;
  Instruction* array = *common;
  for (const int side : {0, 1}) {
    Instruction* wanted = side == 0 ? test : b.Unary(Opcode::kNot, test);
    for (auto version = std::ranges::find(sides[side], *common); version != sides[side].begin();) {
      array = UpdateIf(b, wanted, **--version, array);
    }
  }
  select.ReplaceWith(array);
  return true;
}

}  // namespace

absl::StatusOr<bool> ExposeUpdates(Module& module, PassContext& /*context*/) {
  const HostScalars host(module);
  MESHLOOM_ASSIGN(const bool scatters,
                  RewriteEach(module, Opcode::kScatter, [&](Builder& b, Instruction& scatter) {
                    return ScatterToUpdate(b, scatter, host);
                  }));
  MESHLOOM_ASSIGN(const bool selects, RewriteEach(module, Opcode::kSelect, SelectToUpdate));
  return scatters || selects;
}

}  // namespace meshloom
