#include "passes/dot_shape.h"

namespace meshloom {
namespace {

bool HasAlignedRows(const Shape& shape) {
  return shape.rank() == 0 || shape.dims().back() * ByteWidth(shape.type()) % kMatrixAlignment == 0;
}

}  // namespace

std::optional<MatmulShape> LibraryShapeOf(const Instruction& dot, const CompileOptions& options) {
  const Shape& lhs = dot.operand(0)->shape;
  const Shape& rhs = dot.operand(1)->shape;
  const bool types_fit = IsFloat(lhs.type())
                             ? IsFloat(dot.type())
                             : lhs.type() == ElementType::kS8 && dot.type() == ElementType::kS32;
  if (lhs.type() != rhs.type() || !types_fit || lhs.byte_size() == 0 || rhs.byte_size() == 0) {
    return std::nullopt;
  }
  const DotAttrs& attrs = dot.as<DotAttrs>();
  const int64_t batch = Product(Pick(lhs.dims(), attrs.lhs_batch));
  const int64_t k = Product(Pick(lhs.dims(), attrs.lhs_contracting));
  return MatmulShape{
      .batch = batch,
      .m = lhs.element_count() / batch / k,
      .k = k,
      .n = rhs.element_count() / batch / k,
      .operand_type = lhs.type(),
      .result_type = dot.type(),
      .allow_tf32 = attrs.precision.AllowsTf32(options.allow_tf32),
      .aligned = HasAlignedRows(lhs) && HasAlignedRows(rhs) && HasAlignedRows(dot.shape)};
}

}  // namespace meshloom
