#include <algorithm>

#include "codegen/kernels/elementwise.h"
#include "codegen/kernels/utility_kernels.h"
#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "ir/analysis/dataflow.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

Lines LinesAlong(DimSpan dims, int64_t dim) {
  return {Product(dims.first(dim)), dims[dim], Product(dims.subspan(dim + 1))};
}

std::vector<View> DenseOperands(Frame& frame, const Instruction& op, size_t count) {
  std::vector<View> views;
  for (size_t i = 0; i < count; ++i) {
    views.push_back(frame.builder().Dense(frame.ViewOf(*op.operand(i))));
  }
  return views;
}

void LaunchWithOutputs(Frame& frame, Kernel kernel, std::vector<View> views,
                       const std::vector<View>& outputs) {
  const size_t inputs = views.size();
  views.insert(views.end(), outputs.begin(), outputs.end());
  frame.builder().Emit(
      frame.builder().AlgorithmLaunch(std::move(kernel), views, inputs, inputs + outputs.size()));
}

// How far along `dim` the results are read: all the way, unless only slices read them.
int64_t LengthRead(const Instruction& sort, int64_t dim) {
  const int64_t length = sort.operand(0)->shape.dim(dim);
  const std::vector<const Instruction*> whole = {&sort};
  int64_t read = 1;
  for (const Instruction* result :
       sort.shape.is_tuple() ? absl::Span<const Instruction* const>(sort.users()) : whole) {
    if (result->is_root()) return length;
    for (const Instruction* user : result->users()) {
      if (!user->is(Opcode::kSlice)) return length;
      read = std::max(read, user->as<SliceAttrs>().ranges[dim].limit);
    }
  }
  return read;
}

// The size of a scatter's window in each dimension of its target.
Dims WindowInTarget(const ScatterAttrs& attrs, DimSpan window_dims, DimSpan updates, int64_t rank) {
  Dims window(rank, 1);
  for (size_t i = 0; i < window_dims.size(); ++i) {
    window[window_dims[i]] = updates[attrs.update_window_dims[i]];
  }
  return window;
}

absl::Status LowerSort(Frame& frame, const Instruction& sort) {
  const int64_t dim = sort.as<SortAttrs>().dimensions[0];
  SortKernel kernel{LinesAlong(sort.operand(0)->dims(), dim), LengthRead(sort, dim)};
  MESHLOOM_ASSIGN(kernel.less, EmitScalarFunction(sort));
  const std::vector<View> inputs = DenseOperands(frame, sort, sort.operands().size());
  std::vector<View> outputs;
  if (kernel.keep == kernel.lines.length) {
    outputs = PlaceResults(frame, sort, inputs);
  } else {
    // These are shorter than the graph says, but hold all that its slices take.
    for (const Shape& shape : sort.shape.Leaves()) {
      outputs.push_back(frame.builder().NewTemporary(shape.WithDim(dim, kernel.keep), sort.name));
    }
    frame.DefineResults(sort, outputs);
  }
  LaunchWithOutputs(frame, {.name = "sort", .body = std::move(kernel)}, inputs, outputs);
  return absl::OkStatus();
}

absl::Status LowerCumulative(Frame& frame, const Instruction& cumulative) {
  const CumulativeAttrs& attrs = cumulative.as<CumulativeAttrs>();
  ScanKernel kernel{LinesAlong(cumulative.operand(0)->dims(), attrs.dimension), attrs.reverse};
  MESHLOOM_ASSIGN(kernel.combiner, EmitScalarFunction(cumulative));
  const std::vector<View> inputs = DenseOperands(frame, cumulative, cumulative.operands().size());
  LaunchWithOutputs(frame, {.name = "scan", .body = std::move(kernel)}, inputs,
                    PlaceResults(frame, cumulative, inputs));
  return absl::OkStatus();
}

absl::Status LowerScatter(Frame& frame, const Instruction& scatter) {
  ProgramBuilder& builder = frame.builder();
  const ScatterAttrs& attrs = scatter.as<ScatterAttrs>();
  const size_t count = scatter.operands().size() / 2;
  const Dims& target = scatter.operand(0)->dims();
  const Dims& updates = scatter.operand(count + 1)->dims();
  const Dims row_dims = Complement(updates.size(), attrs.update_window_dims);
  const Dims window_dims =
      Complement(target.size(), Concat(attrs.inserted_window_dims, attrs.input_batching_dims));
  const Dims window = WindowInTarget(attrs, window_dims, updates, target.size());

  for (size_t i = 0; i < count; ++i) ClearForUpdate(frame, *scatter.operand(i), scatter);
  std::vector<View> inputs;
  if (Product(updates) > 0) {
    inputs.push_back(builder.NewTemporary({ElementType::kS64, Pick(updates, row_dims)}, "offsets"));
    const View indices = frame.ViewOf(*scatter.operand(count));
    builder.Emit(builder.TileLaunch(ScatterOffsetsKernel(attrs, indices, target, window, inputs[0]),
                                    "scatter_offsets"));
    for (size_t i = 0; i < count; ++i) {
      inputs.push_back(builder.Dense(Transposed(frame.ViewOf(*scatter.operand(count + 1 + i)),
                                                Concat(row_dims, attrs.update_window_dims))));
    }
  }
  std::vector<View> busy = inputs;
  const std::vector<const Instruction*> olds(scatter.operands().begin(),
                                             scatter.operands().begin() + count);
  std::vector<View> views = TakeOverAll(frame, olds, ResultValues(scatter), busy);
  frame.DefineResults(scatter, views);
  if (inputs.empty()) return absl::OkStatus();

  ScatterKernel kernel{
      .target_elements = Product(target),
      .rows = inputs[0].element_count(),
      .window = Pick(window, window_dims),
      .strides = Pick(RowMajorStrides(target), window_dims),
      .unique = attrs.unique_indices,
      .aligned = std::ranges::all_of(attrs.scatter_dims_to_operand_dims, [&](int64_t d) {
        return window[d] == 1 || window[d] == target[d];
      })};
  kernel.unique &= kernel.aligned;
  MESHLOOM_ASSIGN(kernel.combiner, EmitScalarFunction(scatter));
  views.insert(views.end(), inputs.begin(), inputs.end());
  builder.Emit(builder.AlgorithmLaunch({.name = "scatter", .body = std::move(kernel)}, views, 0,
                                       count, Access::kReadWrite));
  return absl::OkStatus();
}

}  // namespace

absl::Status LowerAlgorithm(Frame& frame, const Instruction& op) {
  switch (op.opcode()) {
    case Opcode::kSort:
      return LowerSort(frame, op);
    case Opcode::kCumulative:
      return LowerCumulative(frame, op);
    case Opcode::kScatter:
      return LowerScatter(frame, op);
    default:
      return InternalError(Info(op.opcode()).name, " reached code generation outside a fusion");
  }
}

}  // namespace meshloom
