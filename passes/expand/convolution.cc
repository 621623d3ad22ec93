#include "passes/expand/convolution.h"

#include <algorithm>

#include "passes/expand/expand_each.h"

namespace meshloom {
namespace {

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

absl::StatusOr<bool> ExpandConvolutions(Module& module, PassContext& /*context*/) {
  return ExpandEach(module, Opcode::kConvolution, ExpandConvolution);
}

}  // namespace meshloom
