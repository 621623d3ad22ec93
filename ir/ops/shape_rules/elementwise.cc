// Shape rules of leaves and elementwise ops.

#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {

absl::StatusOr<Shape> Declared(const ShapeQuery& query) {
  if (query.declared == nullptr) return BadInput("the result shape must be given");
  return *query.declared;
}

absl::StatusOr<Shape> Constant(const ShapeQuery& query) {
  const std::optional<Literal>& value = query.attrs.as<ConstantAttrs>().value;
  if (value) return value->shape();
  return DeclaredArray(query);
}

absl::StatusOr<Shape> Iota(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(Shape shape, DeclaredArray(query));
  MESHLOOM_TRY(CheckDims("iota_dimension", {query.attrs.as<IotaAttrs>().dimension}, shape.rank()));
  return shape;
}

absl::StatusOr<Shape> DeviceId(const ShapeQuery& /*query*/) {
  return Shape::Scalar(ElementType::kU32);
}

absl::StatusOr<Shape> DeviceValue(const ShapeQuery& /*query*/) {
  return Shape::Scalar(ElementType::kS32);
}

absl::StatusOr<Shape> Elementwise(const ShapeQuery& query) {
  const Shape& shape = query.operands[0]->shape;
  for (const Instruction* operand : query.operands.subspan(1)) {
    if (operand->shape == shape) continue;
    return BadInput("operands ", shape.ToString(), " and ", operand->shape.ToString(),
                    " must have the same shape");
  }
  return shape;
}

absl::StatusOr<Shape> Predicate(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape shape, Elementwise(query));
  return shape.WithType(ElementType::kPred);
}

absl::StatusOr<Shape> Part(const ShapeQuery& query) {
  return query.operands[0]->shape.WithType(PartType(query.operands[0]->type()));
}

absl::StatusOr<Shape> Complex(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape shape, Elementwise(query));
  return shape.WithType(ComplexOf(shape.type()));
}

absl::StatusOr<Shape> Convert(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const Shape declared, DeclaredArray(query));
  return query.operands[0]->shape.WithType(declared.type());
}

absl::StatusOr<Shape> ReducePrecision(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<ReducePrecisionAttrs>();
  if (attrs.exponent_bits < 1 || attrs.mantissa_bits < 0) {
    return BadInput("exponent_bits must be at least 1, and mantissa_bits at least 0");
  }
  return query.operands[0]->shape;
}

absl::StatusOr<Shape> Clamp(const ShapeQuery& query) {
  const Shape& shape = query.operands[1]->shape;
  for (const Instruction* bound : {query.operands[0], query.operands[2]}) {
    if (bound->shape == Shape::Scalar(shape.type())) continue;
    MESHLOOM_TRY(ExpectShape("a bound", bound->shape, shape));
  }
  return shape;
}

absl::StatusOr<Shape> Select(const ShapeQuery& query) {
  const Shape& condition = query.operands[0]->shape;
  const Shape& shape = query.operands[1]->shape;
  MESHLOOM_TRY(ExpectShape("the last operand", query.operands[2]->shape, shape));
  if (condition != Shape::Scalar(ElementType::kPred)) {
    MESHLOOM_TRY(ExpectShape("the condition", condition, shape.WithType(ElementType::kPred)));
  }
  return shape;
}

}  // namespace meshloom::shape_rules
