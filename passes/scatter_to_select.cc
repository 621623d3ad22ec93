#include "passes/scatter_to_select.h"

#include <algorithm>

#include "ir/rewrite.h"

namespace meshloom {
namespace {

bool PutsOneElementInEachRow(const Instruction& scatter) {
  const ScatterAttrs& attrs = scatter.as<ScatterAttrs>();
  const Instruction& target = *scatter.operand(0);
  if (scatter.shape.is_tuple() || attrs.scatter_dims_to_operand_dims.size() != 1 ||
      attrs.input_batching_dims.size() + 1 != target.shape.rank()) {
    return false;
  }
  const int64_t rows = Product(Pick(target.dims(), attrs.input_batching_dims));
  return scatter.operand(1)->shape.element_count() == rows &&
         scatter.operand(2)->shape.element_count() == rows;
}

bool ToSelect(Builder& b, Instruction& scatter) {
  Instruction* target = scatter.operand(0);
  if (!target->is(Opcode::kBroadcast) || !PutsOneElementInEachRow(scatter) ||
      !IsElementwiseFunction(*scatter.called[0])) {
    return false;
  }
  // Indices and updates both hold the rows in the order of the indices' dimensions.
  const ScatterAttrs& attrs = scatter.as<ScatterAttrs>();
  Dims order = Sequence(0, attrs.input_batching_dims.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return attrs.scatter_indices_batching_dims[i]; });
  const Dims row_dims = Pick(attrs.input_batching_dims, order);
  const auto spread = [&](Instruction* x) {
    return b.Broadcast(b.Reshape(x, Pick(target->dims(), row_dims)), target->dims(), row_dims);
  };
  Instruction* indices = scatter.operand(1);
  if (ByteWidth(indices->type()) < 4) indices = b.Convert(indices, ElementType::kS32);
  Instruction* position =
      b.Iota(target->shape.WithType(indices->type()), attrs.scatter_dims_to_operand_dims[0]);
  Instruction* updated =
      ApplyElementwise(b, *scatter.called[0], {target, spread(scatter.operand(2))})[0];
  scatter.ReplaceWith(
      b.Select(b.Compare(Comparison::kEq, position, spread(indices)), updated, target));
  return true;
}

}  // namespace

absl::StatusOr<bool> ScatterToSelect(Module& module, PassContext& /*context*/) {
  return RewriteEach(module, Opcode::kScatter, ToSelect);
}

}  // namespace meshloom
