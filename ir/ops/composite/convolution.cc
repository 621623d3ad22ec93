#include <algorithm>

#include "ir/limits.h"
#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/composite/phases.h"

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

// For each result, a product for each tap that is not on an inserted zero, and each input feature.
double ConvolutionFlops(const Instruction& op) {
  const auto& attrs = op.as<ConvolutionAttrs>();
  const Dims results = Pick(op.dims(), attrs.labels.output);
  double flops = 2.0 * results[0] * results[1] * op.operand(1)->shape.dim(attrs.labels.kernel[1]);
  for (size_t i = 0; i < attrs.window.size(); ++i) {
    const int64_t inputs = op.operand(0)->shape.dim(attrs.labels.input[i + 2]);
    double taps = 0;
    for (const PhaseRun& run : SplitIntoPhases(attrs.window[i], inputs, results[i + 2]).runs) {
      taps += 1.0 * run.phases * run.results * run.window.size;
    }
    flops *= taps;
  }
  return flops;
}

// An operand, and where its dimensions are.
struct Labelled {
  Instruction* value = nullptr;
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
// dimensions stay apart, so any of them can be sharded. Where the input is dilated there is a dot
// for each run of phases, and their results are interleaved.
class ConvolutionExpander {
 public:
  ConvolutionExpander(const Instruction& op, Builder& b)
      : op_(op), attrs_(op.as<ConvolutionAttrs>()), b_(b), runs_(attrs_.window.size()) {
    const int64_t groups = attrs_.feature_group_count * attrs_.batch_group_count;
    input_ = SplitGroups(op.operand(0), attrs_.labels.input, attrs_.batch_group_count > 1 ? 0 : 1,
                         groups, b);
    kernel_ = SplitGroups(op.operand(1), attrs_.labels.kernel, 0, groups, b);
    Dims reversed;
    for (size_t i = 0; i < attrs_.window.size(); ++i) {
      if (attrs_.window[i].reversed) reversed.push_back(kernel_.spatial()[i]);
    }
    kernel_.value = b.Reverse(kernel_.value, reversed);

    ChoosePhases();
    for (const int64_t label : InversePermutation(attrs_.labels.output)) {
      if (label == 1 && groups > 1) result_dims_.push_back({ResultDim::kGroup});
      result_dims_.push_back({ResultDim::kLabelled, label});
      if (label < 2 || !HasPhases(label - 2)) continue;
      result_dims_.push_back({ResultDim::kPhase, label});
      DealTaps(label - 2);
    }
  }

  Instruction* Expand() {
    Instruction* interleaved = Interleave(0);
    if (!b_.status().ok()) return interleaved;
    Dims dims = op_.dims();
    for (size_t i = 0; i < splits_.size(); ++i) {
      if (!HasPhases(i)) continue;
      const int64_t dim = PositionOf(i);
      dims[attrs_.labels.output[i + 2]] =
          interleaved->shape.dim(dim) * interleaved->shape.dim(dim + 1);
    }
    std::vector<SliceRange> wanted;
    for (const int64_t size : op_.dims()) wanted.push_back({0, size});
    return b_.Slice(b_.Reshape(interleaved, dims), wanted);
  }

 private:
  // The result, in its own order, with groups and phases still apart.
  struct ResultDim {
    enum Kind : uint8_t { kGroup, kLabelled, kPhase } kind;
    int64_t label = 0;

    bool operator==(const ResultDim&) const = default;
  };

  // Each combination of runs is a kernel to compile and launch. A dimension that would make too
  // many, as resampling by 441 / 160 does, keeps its zeros.
  void ChoosePhases() {
    constexpr size_t kMostDots = 64;
    size_t dots = 1;
    for (size_t i = 0; i < attrs_.window.size(); ++i) {
      const WindowDim& window = attrs_.window[i];
      const int64_t results = op_.shape.dim(attrs_.labels.output[i + 2]);
      PhaseSplit split =
          SplitIntoPhases(window, input_.value->shape.dim(input_.spatial()[i]), results);
      if (window.base_dilation == 1 || dots * split.runs.size() > kMostDots)
        split = {.runs = {{.results = results, .window = window}}};
      dots *= split.runs.size();
      splits_.push_back(std::move(split));
    }
  }

  bool HasPhases(size_t i) const {
    return attrs_.window[i].base_dilation != splits_[i].runs[0].window.base_dilation;
  }

  int64_t PositionOf(int64_t i) const {
    return std::ranges::find(result_dims_, ResultDim{ResultDim::kLabelled, i + 2}) -
           result_dims_.begin();
  }

  // Splits the kernel's spatial dimension i into [taps of a phase, first tap].
  void DealTaps(size_t i) {
    const int64_t dim = kernel_.spatial()[i], step = splits_[i].tap_step,
                  taps = attrs_.window[i].size;
    Dims sizes = kernel_.value->shape.WithDim(dim, CeilDiv(taps, step)).dims();
    sizes.insert(sizes.begin() + dim + 1, step);
    Instruction* zero = b_.FillInteger(Shape::Scalar(kernel_.value->type()), 0);
    kernel_.value =
        b_.Reshape(b_.PadInDim(kernel_.value, zero, dim, 0, RoundUp(taps, step) - taps), sizes);
    for (Dims* dims : {&kernel_.labels, &kernel_.group}) {
      for (int64_t& other : *dims) other += other > dim ? 1 : 0;
    }
  }

  // Takes each run of phases along the spatial dimensions from i on. Recursive, once for each.
  Instruction* Interleave(size_t i) {
    if (i == splits_.size()) return Multiply();
    Instructions parts;
    for (const PhaseRun& run : splits_[i].runs) {
      runs_[i] = run;
      Instruction* part = Interleave(i + 1);
      const int64_t missing = splits_[i].runs[0].results - run.results;
      if (missing > 0)
        part = b_.PadInDim(part, b_.FillInteger(Shape::Scalar(op_.type()), 0), PositionOf(i), 0,
                           missing);
      parts.push_back(part);
    }
    return parts.size() == 1 ? parts[0] : b_.Concatenate(parts, PositionOf(i) + 1);
  }

  Instruction* Multiply() {
    const auto has_no_taps = [](const PhaseRun& run) { return run.window.size == 0; };
    if (std::ranges::any_of(runs_, has_no_taps)) return Zeros();
    DotAttrs dot = {
        .lhs_batch = input_.group, .rhs_batch = kernel_.group, .precision = attrs_.precision};
    Window window;
    Instruction* taps = kernel_.value;
    for (size_t i = 0; i < runs_.size(); ++i) {
      const PhaseRun& run = runs_[i];
      const int64_t dim = kernel_.spatial()[i];
      window.push_back(run.window);
      dot.lhs_contracting.push_back(input_.value->shape.rank() +
                                    RankAmong(input_.spatial(), input_.spatial()[i]));
      dot.rhs_contracting.push_back(dim);
      if (!HasPhases(i)) continue;
      taps = b_.SliceInDim(b_.SliceInDim(taps, dim, 0, run.window.size), dim + 1, run.first_tap,
                           run.first_tap + run.phases);
    }
    dot.lhs_contracting.push_back(input_.labels[1]);
    dot.rhs_contracting.push_back(kernel_.labels[1]);
    Instruction* product = b_.Dot(Patches(input_, window, b_), taps, dot, op_.type());

    // The product is [group, the input's other dimensions, the kernel's other dimensions].
    const Dims rows = Concat({input_.labels[0]}, input_.spatial());
    const Dims columns = Complement(taps->shape.rank(), Concat(dot.rhs_batch, dot.rhs_contracting));
    const int64_t first_row = input_.group.size(), first_column = first_row + rows.size();
    Dims order, phase_dims;
    for (const auto& [kind, label] : result_dims_) {
      if (kind == ResultDim::kPhase) {
        phase_dims.push_back(order.size());
        order.push_back(first_column + RankAmong(columns, kernel_.labels[label] + 1));
      } else {
        order.push_back(kind == ResultDim::kGroup ? 0
                        : label == 1 ? first_column + RankAmong(columns, kernel_.labels[0])
                                     : first_row + RankAmong(rows, input_.labels[label]));
      }
    }
    return b_.Reverse(b_.Transpose(product, order), phase_dims);
  }

  Instruction* Zeros() {
    const int64_t groups = attrs_.feature_group_count * attrs_.batch_group_count;
    Dims dims;
    for (const auto& [kind, label] : result_dims_) {
      if (label >= 2) {
        dims.push_back(kind == ResultDim::kPhase ? runs_[label - 2].phases
                                                 : runs_[label - 2].results);
      } else {
        dims.push_back(kind == ResultDim::kGroup ? groups
                                                 : op_.shape.dim(attrs_.labels.output[label]) /
                                                       (label == 1 ? groups : 1));
      }
    }
    return b_.Fill(op_.shape.WithDims(dims), 0);
  }

  const Instruction& op_;
  const ConvolutionAttrs& attrs_;
  Builder& b_;
  Labelled input_;
  Labelled kernel_;
  std::vector<ResultDim> result_dims_;
  // By spatial dimension.
  std::vector<PhaseSplit> splits_;
  std::vector<PhaseRun> runs_;  // Those being multiplied.
};

Instruction* ExpandConvolution(const Instruction& op, Builder& b) {
  const auto is_empty = [](const Instruction* x) { return x->shape.element_count() == 0; };
  if (is_empty(&op) || std::ranges::any_of(op.operands(), is_empty)) return b.Fill(op.shape, 0);
  return ConvolutionExpander(op, b).Expand();
}

}  // namespace

OpInfo ConvolutionOp() {
  return Op(Opcode::kConvolution, "convolution", 2, ConvolutionShape)
      .With<ConvolutionAttrs>()
      .Contracts<ConvolutionAttrs>(ConvolutionFlops)
      .Decomposes({"expand-convolution", ExpandConvolution});
}

}  // namespace meshloom
