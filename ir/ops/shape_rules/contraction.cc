// Shape rules of dot, ragged-dot and convolution.

#include "ir/limits.h"
#include "ir/ops/shape_rules/rules.h"

namespace meshloom::shape_rules {
namespace {

// A contraction may accumulate in a type other than its operands'.
ElementType ResultType(const ShapeQuery& query) {
  const bool declared = query.declared != nullptr && query.declared->is_array();
  return declared ? query.declared->type() : query.operands[0]->type();
}

// `rhs_group` are dimensions of the right operand that do not reach the result.
absl::StatusOr<Dims> DotDims(const Shape& lhs, const Shape& rhs, const DotAttrs& dot,
                             DimSpan rhs_group = {}) {
  const Dims lhs_bound = Concat(dot.lhs_batch, dot.lhs_contracting);
  const Dims rhs_bound = Concat(dot.rhs_batch, dot.rhs_contracting, rhs_group);
  MESHLOOM_TRY(CheckDims("left batch and contracting dimensions", lhs_bound, lhs.rank()));
  MESHLOOM_TRY(CheckDims("right batch and contracting dimensions", rhs_bound, rhs.rank()));
  const Dims batch = Pick(lhs.dims(), dot.lhs_batch);
  const bool same_batch = batch == Pick(rhs.dims(), dot.rhs_batch);
  if (!same_batch ||
      Pick(lhs.dims(), dot.lhs_contracting) != Pick(rhs.dims(), dot.rhs_contracting)) {
    return BadInput("the ", same_batch ? "contracting" : "batch", " dimensions of ", lhs.ToString(),
                    " and ", rhs.ToString(), " differ in size");
  }
  return Concat(batch, Pick(lhs.dims(), Complement(lhs.rank(), lhs_bound)),
                Pick(rhs.dims(), Complement(rhs.rank(), rhs_bound)));
}

// Sizes in the order of `labels`, which must name each dimension once.
absl::StatusOr<Dims> LabelledSizes(const Shape& shape, const Dims& labels) {
  MESHLOOM_TRY(ExpectCount("dimension labels", labels.size(), shape.rank()));
  MESHLOOM_TRY(CheckDims("dim_labels", labels, shape.rank()));
  return Pick(shape.dims(), labels);
}

absl::Status CheckGroups(const ConvolutionAttrs& attrs, const Dims& input, const Dims& kernel) {
  const int64_t features = attrs.feature_group_count;
  const int64_t batches = attrs.batch_group_count;
  if (features < 1 || batches < 1 || (features > 1 && batches > 1)) {
    return BadInput("group counts must be positive, and only one may exceed 1");
  }
  MESHLOOM_TRY(ExpectCount("input features", input[1], CappedProduct(kernel[1], features)));
  if (kernel[0] % (features * batches) != 0 || input[0] % batches != 0) {
    return BadInput("a batch of ", input[0], " and ", kernel[0],
                    " output features do not divide into ", features * batches, " groups");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Shape> Dot(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(Dims dims, DotDims(query.operands[0]->shape, query.operands[1]->shape,
                                     query.attrs.as<DotAttrs>()));
  return Shape(ResultType(query), std::move(dims));
}

absl::StatusOr<Shape> RaggedDot(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<RaggedDotAttrs>();
  const Shape& lhs = query.operands[0]->shape;
  const Shape& rhs = query.operands[1]->shape;
  const Shape& sizes = query.operands[2]->shape;
  MESHLOOM_TRY(CheckOneDim(attrs.lhs_ragged, lhs.rank()));
  MESHLOOM_ASSIGN(Dims dims, DotDims(lhs, rhs, attrs.dot, attrs.rhs_group));
  if (sizes.rank() == 0 || !IsInteger(sizes.type())) {
    return BadInput("the group sizes are ", sizes.ToString(), ", but must be a list of integers");
  }

  const int64_t ragged = attrs.lhs_ragged[0];
  const int64_t groups = sizes.dims().back();
  Dims expected;
  for (int64_t dim : attrs.RowDims(lhs.rank())) {
    if (dim == ragged || sizes.rank() == 1) break;
    expected.push_back(lhs.dim(dim));
  }
  expected.push_back(groups);
  MESHLOOM_TRY(ExpectShape("the list of group sizes", sizes, sizes.WithDims(expected)));

  const bool has_group_dim = !attrs.contracts() && !Contains(attrs.dot.lhs_batch, ragged);
  MESHLOOM_TRY(ExpectCount("rhs_group_dims", attrs.rhs_group.size(), has_group_dim ? 1 : 0));
  if (has_group_dim) MESHLOOM_TRY(ExpectCount("groups", rhs.dim(attrs.rhs_group[0]), groups));
  if (attrs.contracts()) dims.insert(dims.begin(), groups);
  return Shape(ResultType(query), std::move(dims));
}

absl::StatusOr<Shape> Convolution(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<ConvolutionAttrs>();
  MESHLOOM_ASSIGN(const Dims input, LabelledSizes(query.operands[0]->shape, attrs.labels.input));
  MESHLOOM_ASSIGN(const Dims kernel, LabelledSizes(query.operands[1]->shape, attrs.labels.kernel));
  const int64_t rank = attrs.window.size() + 2;
  for (size_t labels : {input.size(), kernel.size(), attrs.labels.output.size()}) {
    MESHLOOM_TRY(ExpectCount("dimension labels", labels, rank));
  }
  MESHLOOM_TRY(CheckDims("dim_labels", attrs.labels.output, rank));
  MESHLOOM_TRY(CheckGroups(attrs, input, kernel));
  for (int64_t i = 2; i < rank; ++i) {
    if (attrs.window[i - 2].size == kernel[i]) continue;
    return BadInput("the window's size does not match the kernel ",
                    query.operands[1]->shape.ToString());
  }
  MESHLOOM_ASSIGN(const Dims spatial, WindowCounts(DimSpan(input).subspan(2), attrs.window));
  const Dims labelled = Concat({input[0] / attrs.batch_group_count, kernel[0]}, spatial);
  return Shape(ResultType(query), Pick(labelled, InversePermutation(attrs.labels.output)));
}

}  // namespace meshloom::shape_rules
