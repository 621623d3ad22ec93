// Shape rules of tuples, calls and control flow.

#include <algorithm>

#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {

namespace {

absl::Status CheckLayouts(absl::Span<const Dims> layouts, absl::Span<const Shape> arrays) {
  if (layouts.empty()) return absl::OkStatus();
  MESHLOOM_TRY(ExpectCount("layouts", layouts.size(), arrays.size()));
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (layouts[i].empty()) continue;
    MESHLOOM_TRY(ExpectCount("dimensions in a layout", layouts[i].size(), arrays[i].rank()));
    MESHLOOM_TRY(CheckDims("layout", layouts[i], arrays[i].rank()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Shape> AfterAll(const ShapeQuery& /*query*/) {
  return Shape::Scalar(ElementType::kToken);
}

absl::StatusOr<Shape> Call(const ShapeQuery& query) {
  const Computation& callee = *query.called[0];
  MESHLOOM_TRY(CheckSignature(callee, ShapesOf(query.operands), callee.root()->shape));
  return callee.root()->shape;
}

absl::StatusOr<Shape> Conditional(const ShapeQuery& query) {
  if (query.called.empty()) return BadInput("there must be a branch");
  MESHLOOM_TRY(ExpectCount("operands", query.operands.size(), query.called.size() + 1));
  const Shape& selector = query.operands[0]->shape;
  if (query.called.size() != 2 || selector != Shape::Scalar(ElementType::kPred)) {
    MESHLOOM_TRY(ExpectShape("the selector", selector, Shape::Scalar(ElementType::kS32)));
  }
  const Shape& result = query.called[0]->root()->shape;
  for (size_t i = 0; i < query.called.size(); ++i) {
    MESHLOOM_TRY(CheckSignature(*query.called[i], {query.operands[i + 1]->shape}, result));
  }
  return result;
}

absl::StatusOr<Shape> GetTupleElement(const ShapeQuery& query) {
  const Shape& tuple = query.operands[0]->shape;
  const int64_t index = query.attrs.as<TupleIndexAttrs>().index;
  if (index < 0 || index >= tuple.elements().size()) {
    return BadInput(tuple.ToString(), " has no element ", index);
  }
  return tuple.elements()[index];
}

absl::StatusOr<Shape> ManualEdge(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape declared, DeclaredArray(query));
  const Shape& operand = query.operands[0]->shape;
  MESHLOOM_TRY(ExpectCount("dimensions", declared.rank(), operand.rank()));
  return declared.WithType(operand.type());
}

absl::StatusOr<Shape> Map(const ShapeQuery& query) {
  MESHLOOM_TRY(CheckSameDims(query.operands));
  std::vector<Shape> scalars = ShapesOf(query.operands);
  for (Shape& shape : scalars) shape = shape.WithDims({});
  const Shape& result = query.called[0]->root()->shape;
  if (!result.is_array()) return BadInput("the function must give one scalar");
  MESHLOOM_TRY(CheckSignature(*query.called[0], scalars, result.WithDims({})));
  return query.operands[0]->shape.WithType(result.type());
}

absl::StatusOr<Shape> Scan(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<ScanAttrs>();
  const int64_t inputs = std::ssize(query.operands) - attrs.carries;
  if (attrs.carries < 0 || inputs < 1)
    return BadInput("there must be an input besides the carries");
  std::vector<Shape> parameters = ShapesOf(query.operands);
  for (Shape& input : absl::MakeSpan(parameters).first(inputs)) {
    MESHLOOM_TRY(CheckOneDim(attrs.dimensions, input.rank()));
    MESHLOOM_TRY(ExpectCount("steps of an input", input.dim(attrs.dimensions[0]),
                             query.operands[0]->shape.dim(attrs.dimensions[0])));
    input = input.WithDims(Pick(input.dims(), Complement(input.rank(), attrs.dimensions)));
  }
  const Shape& step = query.called[0]->root()->shape;
  MESHLOOM_TRY(CheckSignature(*query.called[0], parameters, step));

  std::vector<Shape> results = step.Leaves();
  const int64_t outputs = std::ssize(results) - attrs.carries;
  if (outputs < 0 || !std::ranges::all_of(step.elements(), &Shape::is_array) ||
      !(step.is_tuple() || step.is_array())) {
    return BadInput("the function must give arrays: the outputs, and then the carries");
  }
  for (int64_t i = 0; i < attrs.carries; ++i) {
    MESHLOOM_TRY(ExpectShape("a new carry", results[outputs + i], parameters[inputs + i]));
  }
  for (Shape& output : absl::MakeSpan(results).first(outputs)) {
    MESHLOOM_TRY(CheckOneDim(attrs.dimensions, output.rank() + 1));
    Dims dims = output.dims();
    const int64_t dim = attrs.dimensions[0];
    dims.insert(dims.begin() + dim, query.operands[0]->shape.dim(dim));
    output = output.WithDims(std::move(dims));
  }
  return step.is_tuple() ? Shape::Tuple(std::move(results)) : results[0];
}

absl::StatusOr<Shape> CustomCall(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape shape, Declared(query));
  const auto& attrs = query.attrs.as<CustomCallAttrs>();
  const std::vector<Shape> operands = Shape::Tuple(ShapesOf(query.operands)).Arrays();
  const std::vector<Shape> results = shape.Arrays();
  MESHLOOM_TRY(CheckLayouts(attrs.operand_layouts, operands));
  MESHLOOM_TRY(CheckLayouts(attrs.result_layouts, results));
  if (attrs.aliased_operands.empty()) return shape;
  MESHLOOM_TRY(ExpectCount("aliased operands", attrs.aliased_operands.size(), results.size()));
  Dims taken = attrs.aliased_operands;
  std::erase(taken, CustomCallAttrs::kNoAlias);
  MESHLOOM_TRY(CheckDims("aliased operands", taken, operands.size()));
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t operand = attrs.aliased_operands[i];
    if (operand == CustomCallAttrs::kNoAlias) continue;
    const int64_t rank = results[i].rank();
    if (results[i] != operands[operand] || MemoryOrder(attrs.result_layouts, i, rank) !=
                                               MemoryOrder(attrs.operand_layouts, operand, rank)) {
      return BadInput("result ", i, " must have the shape and layout of the operand it aliases");
    }
  }
  return shape;
}

absl::StatusOr<Shape> Tuple(const ShapeQuery& query) {
  return Shape::Tuple(ShapesOf(query.operands));
}

absl::StatusOr<Shape> While(const ShapeQuery& query) {
  const Shape& state = query.operands[0]->shape;
  MESHLOOM_TRY(CheckSignature(*query.called[0], {state}, Shape::Scalar(ElementType::kPred)));
  MESHLOOM_TRY(CheckSignature(*query.called[1], {state}, state));
  return state;
}

}  // namespace meshloom::shape_rules
