#include "passes/matmul/dot_shape.h"

#include "ir/analysis/contractions.h"

namespace meshloom {
namespace {

bool HasAlignedRows(const Shape& shape) {
  return shape.rank() == 0 || shape.dims().back() * ByteWidth(shape.type()) % kMatrixAlignment == 0;
}

}  // namespace

bool IsMatrixProduct(const Instruction& dot) {
  constexpr int64_t kTinyProduct = 32;  // Multiply-adds.
  constexpr int64_t kFewFilters = 2;
  for (const int side : {0, 1}) {
    const int64_t filters = SizeAlong(*dot.operand(1 - side), DimsOfOperand(dot, 1 - side).free);
    if (filters <= kFewFilters && RepeatsElements(*dot.operand(side))) return false;
  }
  const DotAttrs& attrs = dot.as<DotAttrs>();
  const int64_t k = SizeAlong(*dot.operand(0), attrs.lhs_contracting);
  const int64_t batch = SizeAlong(*dot.operand(0), attrs.lhs_batch);
  const int64_t results = dot.shape.element_count();
  return k > 1 && results > batch && (batch == 1 || results / batch > kTinyProduct / k);
}

std::optional<MatmulShape> LibraryShapeOf(const Instruction& dot, const CompileOptions& options) {
  const Shape& lhs = dot.operand(0)->shape;
  const Shape& rhs = dot.operand(1)->shape;
  const bool types_fit = IsFloat(lhs.type())
                             ? IsFloat(dot.type())
                             : lhs.type() == ElementType::kS8 && dot.type() == ElementType::kS32;
  const bool alike = lhs.type() == rhs.type() || (IsFloat8(lhs.type()) && IsFloat8(rhs.type()));
  if (!alike || !types_fit || lhs.byte_size() == 0 || rhs.byte_size() == 0) {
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

Instruction* PaddedDot(Builder& b, const Instruction& dot, const std::array<Dims, 2>& dims) {
  const auto padded = [&](int side) {
    Instruction* x = dot.operand(side);
    // Dimensions that the operand lacks are new ones at its end.
    Dims own = x->dims();
    own.resize(dims[side].size(), 1);
    std::vector<Padding> padding;
    for (size_t d = 0; d < own.size(); ++d) padding.push_back({.high = dims[side][d] - own[d]});
    return b.Pad(b.Reshape(x, own), b.Fill(Shape::Scalar(x->type()), 0), padding);
  };
  Instruction* lhs = padded(0);
  return b.Dot(lhs, padded(1), dot.as<DotAttrs>(), dot.type());
}

Instruction* Unpadded(Builder& b, Instruction* padded, const Instruction& dot) {
  std::vector<SliceRange> ranges;
  for (int64_t size : dot.dims()) ranges.push_back({0, size});
  ranges.resize(padded->shape.rank(), {0, 1});
  return b.Reshape(b.Slice(padded, ranges), dot.dims());
}

}  // namespace meshloom
