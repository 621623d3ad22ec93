#include <algorithm>

#include "ir/limits.h"
#include "ir/ops/composite/composite_ops.h"

namespace meshloom {
namespace {

using namespace shape_rules;

// Sizes in the order of `labels`, which must name each dimension once.
absl::StatusOr<Dims> LabelledSizes(const Shape& shape, const Dims& labels) {
  MESHLOOM_TRY(ExpectCount("dimension labels", labels.size(), shape.rank()));
  MESHLOOM_TRY(CheckDims("dim_labels", labels, shape.rank()));
  return Pick(shape.dims(), labels);
}

absl::Status CheckGroupCounts(const ConvolutionAttrs& attrs, const Dims& input,
                              const Dims& kernel) {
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

absl::StatusOr<Shape> ConvolutionShape(const ShapeQuery& query) {
  const auto& attrs = query.attrs.as<ConvolutionAttrs>();
  MESHLOOM_ASSIGN(const Dims input, LabelledSizes(query.operands[0]->shape, attrs.labels.input));
  MESHLOOM_ASSIGN(const Dims kernel, LabelledSizes(query.operands[1]->shape, attrs.labels.kernel));
  const int64_t rank = attrs.window.size() + 2;
  for (size_t labels : {input.size(), kernel.size(), attrs.labels.output.size()}) {
    MESHLOOM_TRY(ExpectCount("dimension labels", labels, rank));
  }
  MESHLOOM_TRY(CheckDims("dim_labels", attrs.labels.output, rank));
  MESHLOOM_TRY(CheckGroupCounts(attrs, input, kernel));
  for (int64_t i = 2; i < rank; ++i) {
    if (attrs.window[i - 2].size == kernel[i]) continue;
    return BadInput("the window's size does not match the kernel ",
                    query.operands[1]->shape.ToString());
  }
  MESHLOOM_ASSIGN(const Dims spatial, WindowCounts(DimSpan(input).subspan(2), attrs.window));
  const Dims labelled = Concat({input[0] / attrs.batch_group_count, kernel[0]}, spatial);
  return Shape(ContractionType(query), Pick(labelled, InversePermutation(attrs.labels.output)));
}

// For each result, a product for every element of one output feature's kernel.
double ConvolutionFlops(const Instruction& op) {
  const Dims terms = Pick(op.operand(1)->dims(), op.as<ConvolutionAttrs>().labels.kernel);
  return 2.0 * op.shape.element_count() * Product(DimSpan(terms).subspan(1));
}

// An operand, and where its dimensions are.
struct Labelled {
  Instruction* value;
  Dims labels;  // As in ConvolutionLabels.
  Dims group;   // The dimension that counts groups, if there is one.

  Dims spatial() const { return {labels.begin() + 2, labels.end()}; }
};

// Splits the dimension with this label into [groups, rest].
Labelled SplitGroups(Instruction* value, Dims labels, int label, int64_t groups, Builder& b) {
  if (groups == 1) return {value, labels, {}};
  const int64_t split = labels[label];
  Dims sizes = value->dims();
  sizes[split] /= groups;
  sizes.insert(sizes.begin() + split, groups);
  for (int64_t& dim : labels) dim += dim >= split ? 1 : 0;
  return {b.Reshape(value, sizes), labels, {split}};
}

// The input's dimensions, with windows in place of spatial ones, and then a tap for each of those.
Instruction* Patches(const Labelled& input, const Window& spatial_window, Builder& b) {
  const int64_t rank = input.value->shape.rank();
  Dims spatial = input.spatial();
  Window window(rank);
  for (size_t i = 0; i < spatial.size(); ++i) {
    window[spatial[i]] = spatial_window[i];
    window[spatial[i]].reversed = false;
  }
  Instruction* zero = b.FillInteger(Shape::Scalar(input.value->type()), 0);
  Instruction* windows = b.Add(Opcode::kWindows, {input.value, zero}, WindowAttrs{window});
  if (!b.status().ok()) return windows;
  Dims sizes = Pick(windows->dims(), Sequence(0, rank));
  std::ranges::sort(spatial);
  for (int64_t dim : spatial) sizes.push_back(window[dim].size);
  return b.Reshape(windows, sizes);
}

// How many of `dims` are below `dim`.
int64_t RankAmong(DimSpan dims, int64_t dim) {
  return std::ranges::count_if(dims, [&](int64_t other) { return other < dim; });
}

// Turns a convolution into a dot of the kernel with every window of the input.
//
//   Before:  y = f32[8,30,16] convolution(f32[8,32,4] x, f32[3,4,16] k), window={size=3}
//   After:   w = f32[8,30,4,1,3,1] windows(x, 0), window={size=1x3x1}
//            y = f32[8,30,16] dot(reshape(w), k), lhs_contracting_dims={3,2}, ...
//
// Feature or batch groups become a batch dimension of the dot. Batch, feature and spatial
// dimensions stay apart, so any of them can be sharded.
Instruction* ExpandConvolution(const Instruction& op, Builder& b) {
  const auto& attrs = op.as<ConvolutionAttrs>();
  const int64_t groups = attrs.feature_group_count * attrs.batch_group_count;
  const Labelled input = SplitGroups(op.operand(0), attrs.labels.input,
                                     attrs.batch_group_count > 1 ? 0 : 1, groups, b);
  const Labelled kernel = SplitGroups(op.operand(1), attrs.labels.kernel, 0, groups, b);

  DotAttrs dot = {
      .lhs_batch = input.group, .rhs_batch = kernel.group, .precision = attrs.precision};
  Dims reversed;
  for (size_t i = 0; i < attrs.window.size(); ++i) {
    dot.lhs_contracting.push_back(input.value->shape.rank() +
                                  RankAmong(input.spatial(), input.spatial()[i]));
    dot.rhs_contracting.push_back(kernel.spatial()[i]);
    if (attrs.window[i].reversed) reversed.push_back(kernel.spatial()[i]);
  }
  dot.lhs_contracting.push_back(input.labels[1]);
  dot.rhs_contracting.push_back(kernel.labels[1]);
  Instruction* patches = Patches(input, attrs.window, b);
  Instruction* product = b.Dot(patches, b.Reverse(kernel.value, reversed), dot, op.type());

  // The product is [group, batch and spatial dimensions in the input's order, feature].
  const Dims free = Concat({input.labels[0]}, input.spatial());
  const int64_t first_free = input.group.size();
  Dims order;
  for (int64_t label : InversePermutation(attrs.labels.output)) {
    if (label == 1 && groups > 1) order.push_back(0);
    order.push_back(first_free + (label == 1 ? free.size() : RankAmong(free, input.labels[label])));
  }
  return b.Reshape(b.Transpose(product, order), op.dims());
}

}  // namespace

OpInfo ConvolutionOp() {
  return Op(Opcode::kConvolution, "convolution", 2, ConvolutionShape)
      .With<ConvolutionAttrs>()
      .Contracts<ConvolutionAttrs>(ConvolutionFlops)
      .Decomposes({"expand-convolution", ExpandConvolution});
}

}  // namespace meshloom
