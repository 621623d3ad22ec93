#include "passes/import/complex/boundaries.h"

#include <memory>
#include <utility>
#include <vector>

#include "ir/math/expr.h"
#include "ir/mesh/sharding.h"
#include "ir/rewrite.h"
#include "ir/values/pairs.h"

namespace meshloom {
namespace {

Instruction* Paired(Builder& b, Instruction* x) {
  if (!HasComplex(x->shape)) return x;
  if (x->shape.is_tuple()) {
    Instructions elements = ResultsOf(b, x);
    for (Instruction*& element : elements) element = Paired(b, element);
    return b.Tuple(elements);
  }
  return math::ToPairs({b, x}).get();
}

Instruction* Unpaired(Builder& b, Instruction* x, const Shape& shape) {
  if (!HasComplex(shape)) return x;
  if (shape.is_tuple()) {
    Instructions elements = ResultsOf(b, x);
    for (size_t i = 0; i < elements.size(); ++i)
      elements[i] = Unpaired(b, elements[i], shape.elements()[i]);
    return b.Tuple(elements);
  }
  return math::FromPairs({b, x}).get();
}

// Makes `op` give pairs. Its users still read complex arrays.
void PairResult(Builder& b, Instruction& op) {
  if (!HasComplex(op.shape)) return;
  const std::vector<Shape> leaves = op.shape.Leaves();
  for (size_t i = 0; i < op.shardings.size(); ++i) {
    if (op.shardings[i] == nullptr || !IsComplex(leaves[i].type())) continue;
    Sharding longer = *op.shardings[i];
    longer.dims.emplace_back();
    op.shardings[i] = std::make_shared<const Sharding>(std::move(longer));
  }
  Instruction* old = op.parent().Add(Opcode::kCopy, op.shape, {&op});  // Takes the present users.
  op.ReplaceWith(old);
  op.shape = PairedShape(op.shape);
  old->ReplaceWith(Unpaired(b, &op, old->shape));
  op.parent().Remove(old);
}

// The parts are the most minor dimension.
void PairLayouts(std::vector<Dims>& layouts, const std::vector<Shape>& arrays) {
  for (size_t i = 0; i < layouts.size(); ++i) {
    if (IsComplex(arrays[i].type()) && !layouts[i].empty())
      layouts[i] = Concat({arrays[i].rank()}, layouts[i]);
  }
}

void PairCall(Builder& b, Instruction& call) {
  std::vector<Shape> operands;
  for (const Instruction* operand : call.operands()) operands.push_back(operand->shape);
  const Shape inputs = Shape::Tuple(std::move(operands));
  if (!HasComplex(inputs) && !HasComplex(call.shape)) return;
  CustomCallAttrs attrs = call.as<CustomCallAttrs>();
  PairLayouts(attrs.operand_layouts, inputs.Arrays());
  PairLayouts(attrs.result_layouts, call.shape.Arrays());
  call.attrs = std::move(attrs);
  call.hints.rule = nullptr;  // It counts the old dimensions.
  for (size_t i = 0; i < call.operands().size(); ++i)
    call.SetOperand(i, Paired(b, call.operand(i)));
  PairResult(b, call);
}

void AppendComplex(const std::vector<ArraySpec>& arrays, Dims& numbers) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (IsComplex(arrays[i].shape.type()) && !Contains(numbers, i)) numbers.push_back(i);
  }
}

}  // namespace

absl::Status PairAtBoundaries(Module& module) {
  if (!module.partitioned) {
    const Signature signature = SignatureOf(module);
    AppendComplex(signature.arguments, module.complex_arguments);
    AppendComplex(signature.results, module.complex_results);
  }
  Computation& entry = *module.entry();
  Builder b(entry);
  for (Instruction* parameter : entry.parameters()) {
    b.set_origin(parameter->origin);
    PairResult(b, *parameter);
  }
  b.set_origin(entry.root()->origin);
  entry.set_root(Paired(b, entry.root()));
  MESHLOOM_TRY(b.status());
  return RewriteEach(module, Opcode::kCustomCall,
                     [](Builder& beside, Instruction& call) {
                       PairCall(beside, call);
                       return true;
                     })
      .status();
}

}  // namespace meshloom
