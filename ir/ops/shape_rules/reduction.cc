// Shape rules of reductions, windows and sorts.

#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {

absl::Status CheckInit(const Instruction& init, const Instruction& array) {
  return ExpectShape("the initial value", init.shape, Shape::Scalar(array.type()));
}

absl::StatusOr<InstructionSpan> ReducedArrays(const ShapeQuery& query) {
  if (query.operands.size() % 2 != 0) return BadInput("each array needs an initial value");
  const InstructionSpan arrays = query.operands.first(query.operands.size() / 2);
  MESHLOOM_TRY(CheckSameDims(arrays));
  for (size_t i = 0; i < arrays.size(); ++i) {
    MESHLOOM_TRY(CheckInit(*query.operands[arrays.size() + i], *arrays[i]));
  }
  MESHLOOM_TRY(CheckCombiner(*query.called[0], arrays));
  return arrays;
}

absl::Status CheckComparator(const Computation& comparator, InstructionSpan arrays) {
  std::vector<Shape> parameters;
  for (const Instruction* array : arrays) {
    parameters.insert(parameters.end(), 2, Shape::Scalar(array->type()));
  }
  return CheckSignature(comparator, parameters, Shape::Scalar(ElementType::kPred));
}

absl::StatusOr<Dims> CountWindows(const ShapeQuery& query) {
  return WindowCounts(query.operands[0]->dims(), query.attrs.as<WindowAttrs>().window);
}

absl::StatusOr<Shape> Reduce(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const InstructionSpan arrays, ReducedArrays(query));
  const Shape& shape = arrays[0]->shape;
  const Dims& dimensions = query.attrs.as<DimensionsAttrs>().dimensions;
  MESHLOOM_TRY(CheckDims("dimensions", dimensions, shape.rank()));
  return OneOrTuple(arrays, Pick(shape.dims(), Complement(shape.rank(), dimensions)));
}

absl::StatusOr<Shape> Cumulative(const ShapeQuery& query) {
  InstructionSpan arrays = query.operands;
  if (query.called[0]->parameters().size() == 2 * arrays.size()) {
    MESHLOOM_TRY(CheckSameDims(arrays));
    MESHLOOM_TRY(CheckCombiner(*query.called[0], arrays));
  } else {
    MESHLOOM_ASSIGN(arrays, ReducedArrays(query));
  }
  MESHLOOM_TRY(CheckOneDim({query.attrs.as<CumulativeAttrs>().dimension}, arrays[0]->shape.rank()));
  return OneOrTuple(ShapesOf(arrays));
}

absl::StatusOr<Shape> Windows(const ShapeQuery& query) {
  MESHLOOM_TRY(CheckInit(*query.operands[1], *query.operands[0]));
  MESHLOOM_ASSIGN(Dims dims, CountWindows(query));
  for (const WindowDim& dim : query.attrs.as<WindowAttrs>().window) dims.push_back(dim.size);
  return query.operands[0]->shape.WithDims(std::move(dims));
}

absl::StatusOr<Shape> Sort(const ShapeQuery& query) {
  MESHLOOM_TRY(CheckSameDims(query.operands));
  MESHLOOM_TRY(
      CheckOneDim(query.attrs.as<SortAttrs>().dimensions, query.operands[0]->shape.rank()));
  MESHLOOM_TRY(CheckComparator(*query.called[0], query.operands));
  return OneOrTuple(ShapesOf(query.operands));
}

}  // namespace meshloom::shape_rules
