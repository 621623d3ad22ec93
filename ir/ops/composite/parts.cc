#include "ir/ops/composite/parts.h"

#include "ir/rewrite.h"

namespace meshloom {
namespace {

Computation* Comparator(Module& module, ElementType type, bool descending) {
  Computation* comparator = module.AddComputation(descending ? "greater" : "less");
  Builder b(*comparator);
  Instruction* first = b.Parameter(Shape::Scalar(type), "a");
  Instruction* second = b.Parameter(Shape::Scalar(type), "b");
  b.Parameter(Shape::Scalar(ElementType::kS32), "i");
  b.Parameter(Shape::Scalar(ElementType::kS32), "j");
  comparator->set_root(
      b.Add(Opcode::kCompare, {first, second},
            CompareAttrs{descending ? Comparison::kGt : Comparison::kLt,
                         IsFloat(type) ? FloatOrder::kTotal : FloatOrder::kPartial}));
  return comparator;
}

}  // namespace

Instructions Argsort(Builder& b, Instruction* x, bool descending) {
  const int64_t last = x->shape.rank() - 1;
  Instruction* positions = b.Iota(x->shape.WithType(ElementType::kS32), last);
  return ResultsOf(b, b.Add(Opcode::kSort, {x, positions}, SortAttrs{{last}, /*is_stable=*/true},
                            {Comparator(b.computation().parent(), x->type(), descending)}));
}

Instruction* FlatPositions(const Shape& shape, DimSpan strides, Builder& b) {
  Instruction* sum = nullptr;
  for (int64_t dim = 0; dim < shape.rank(); ++dim) {
    if (shape.dim(dim) == 1 || strides[dim] == 0) continue;
    Instruction* term = b.Iota(shape, dim);
    if (strides[dim] != 1)
      term = b.Binary(Opcode::kMultiply, term, b.FillInteger(shape, strides[dim]));
    sum = sum == nullptr ? term : b.Binary(Opcode::kAdd, sum, term);
  }
  return sum == nullptr ? b.FillInteger(shape, 0) : sum;
}

}  // namespace meshloom
