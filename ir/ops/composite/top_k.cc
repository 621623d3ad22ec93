#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/composite/parts.h"
#include "ir/ops/factors.h"

namespace meshloom {
namespace {

absl::StatusOr<Shape> TopKShape(const ShapeQuery& query) {
  const Shape& operand = query.operands[0]->shape;
  const int64_t k = query.attrs.as<TopKAttrs>().k;
  if (operand.rank() == 0 || k < 0 || k > operand.dims().back()) {
    return BadInput("cannot take k=", k, " from the last dimension of ", operand.ToString());
  }
  const Shape values = operand.WithDim(operand.rank() - 1, k);
  return Shape::Tuple({values, values.WithType(ElementType::kS32)});
}

ShardingRule TopKFactors(const Instruction& op) {
  const Dims& sizes = op.operand(0)->dims();
  const int64_t last = sizes.size() - 1;
  ShardingRule rule = ParallelExcept(op, {last});
  rule.operands[0][last] = rule.Add(Factor::Kind::kExchanged, sizes[last]);
  rule.factors.back().must_divide = true;  // No filling sorts after every NaN.
  return rule;
}

// Turns top-k into a stable sort of the values with their positions, sliced. Lowering sees the
// slices and has the sort keep only k elements of each line.
//
//   Before:  t = topk(x), k=2
//   After:   s = sort(x, iota), to_apply=greater
//            t = (slice(s#0), slice(s#1))
Instruction* ExpandTopK(const Instruction& top, Builder& b) {
  const TopKAttrs& attrs = top.as<TopKAttrs>();
  Instruction* x = top.operand(0);
  Instructions results = Argsort(b, x, attrs.largest);
  for (Instruction*& result : results)
    result = b.SliceInDim(result, x->shape.rank() - 1, 0, attrs.k);
  return b.Tuple(results);
}

}  // namespace

OpInfo TopKOp() {
  return Op(Opcode::kTopK, "topk", 1, TopKShape)
      .With<TopKAttrs>()
      .Splits(TopKFactors)
      .Decomposes({"expand-top-k", ExpandTopK, ModuleStage::kLaidOut});
}

}  // namespace meshloom
