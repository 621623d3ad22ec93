// A handler gets dense arrays, with their dimensions in the order that its layouts ask for. It gets
// no tokens: the scheduler keeps custom calls in the order that they are lowered in.

#include <vector>

#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"

namespace meshloom {
namespace {

// `old`, as the handler sees it, in memory that the call may overwrite.
View Overwritable(Frame& frame, const View& old, std::vector<View>& busy) {
  if (old.is_dense() && frame.CanOverwrite(old) && !MayOverlapAny(old, busy)) {
    return busy.emplace_back(old);
  }
  const View copy = frame.builder().NewTemporary({old.type, old.dims}, "aliased");
  frame.builder().Copy(old, copy);
  return busy.emplace_back(copy);
}

std::vector<View> InputsOfCall(Frame& frame, const Instruction& op) {
  const auto& attrs = op.as<CustomCallAttrs>();
  std::vector<View> inputs, only_read;
  for (const Instruction* input : InputsOf(op)) {
    if (input->shape.is_token()) continue;
    const size_t i = inputs.size();
    inputs.push_back(Transposed(frame.ViewOf(*input),
                                MemoryOrder(attrs.operand_layouts, i, input->shape.rank())));
    if (Contains(attrs.aliased_operands, i)) continue;
    only_read.push_back(inputs[i] = frame.builder().Dense(inputs[i]));
  }
  for (const int64_t i : attrs.aliased_operands) {
    if (i != CustomCallAttrs::kNoAlias) inputs[i] = Overwritable(frame, inputs[i], only_read);
  }
  return inputs;
}

}  // namespace

absl::Status LowerCustomCall(Frame& frame, const Instruction& op) {
  const auto& attrs = op.as<CustomCallAttrs>();
  CustomCall call{attrs.target, attrs.backend_config, InputsOfCall(frame, op)};
  const std::vector<const Instruction*> values = ResultValues(op);
  std::vector<View> busy = call.inputs;
  std::vector<View> results;
  for (const Shape& shape : op.shape.Leaves()) {
    if (shape.is_token()) {
      results.push_back(frame.builder().NewTemporary(shape, "token"));
      continue;
    }
    const size_t i = call.outputs.size();
    const Dims order = MemoryOrder(attrs.result_layouts, i, shape.rank());
    if (!attrs.aliased_operands.empty() && attrs.aliased_operands[i] != CustomCallAttrs::kNoAlias) {
      call.outputs.push_back(call.inputs[attrs.aliased_operands[i]]);
    } else {
      const Instruction* value = IsIdentityPermutation(order) ? values[results.size()] : nullptr;
      call.outputs.push_back(Place(frame, value, shape.WithDims(Pick(shape.dims(), order)), busy));
    }
    results.push_back(Transposed(call.outputs[i], InversePermutation(order)));
  }
  frame.DefineResults(op, results);
  frame.builder().Emit(std::move(call));
  return absl::OkStatus();
}

}  // namespace meshloom
