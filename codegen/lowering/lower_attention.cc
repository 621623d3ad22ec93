#include <algorithm>

#include "codegen/kernels/elementwise.h"
#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "ir/analysis/score_masks.h"
#include "ir/ops/op_table.h"
#include "target/attention/op_cost.h"

namespace meshloom {
namespace {

using AxesByRole = std::array<Dims, kAxes.size()>;

// A program over some of an op's axes, with a dimension for each that has several points.
class MatrixDraft {
 public:
  MatrixDraft(DimSpan sizes, const AxesByRole& by_role) {
    for (size_t role = 0; role < by_role.size(); ++role) {
      for (const int64_t axis : by_role[role]) {
        if (sizes[axis] > 1) Append(role, axis, sizes[axis]);
      }
      if (!Contains(roles_, role)) Append(role, /*axis=*/-1, 1);
    }
  }

  ValueBuilder& values() { return values_; }

  ValueId Load(int parameter, const View& view, const Dims& axes) {
    const OnAxes array = {.axes = axes};
    Dims strides;
    for (const int64_t axis : axes_)
      strides.push_back(array.DimOf(axis) ? view.strides[*array.DimOf(axis)] : 0);
    return values_.Load({parameter, {0, strides}}, view.type);
  }

  // Keeps what `results` need, and renumbers them.
  MatrixProgram Finish(std::vector<ValueId>& results) {
    program_.values = values_.Take();
    for (const ValueId result : results)
      program_.stores.push_back({{0, {0, Dims(axes_.size())}}, result});
    RemoveDeadValues(program_);
    std::ranges::transform(std::exchange(program_.stores, {}), results.begin(), &Store::value);
    const Dims roles = JoinDimensions(program_, roles_);
    const auto rank = [&](Axis role) -> int {
      return std::ranges::count(roles, static_cast<int>(role));
    };
    return {std::move(program_), rank(Axis::kBatch), rank(Axis::kColumns)};
  }

 private:
  void Append(int64_t role, int64_t axis, int64_t size) {
    roles_.push_back(role);
    axes_.push_back(axis);
    program_.dims.push_back(size);
  }

  // By dimension.
  Dims roles_;
  Dims axes_;
  TileProgram program_;
  ValueBuilder values_;
};

class AttentionLowering {
 public:
  AttentionLowering(Frame& frame, const Instruction& op)
      : frame_(frame), op_(op), form_(Attention::Of(op)) {}

  absl::Status Run() {
    const Attention::Blocks& blocks = *form_.blocks;
    const AttentionShape shape = ShapeOf(form_, frame_.lowering().context);
    AttentionKernel body = {.scores = Scores({}),
                            .operand_type = shape.operand_type,
                            .allow_tf32 = shape.allow_tf32,
                            .block_rows = blocks.rows,
                            .block_columns = blocks.columns,
                            .slices = blocks.slices};
    for (const Attention::Product& product : form_.products) {
      body.products.push_back(
          {Matrix(product.rows, /*of_rows=*/true), Matrix(product.columns, /*of_rows=*/false)});
    }
    for (const Attention::Sum& sum : form_.sums) {
      body.sums.push_back({.down = sum.down});
      if (sum.values) body.sums.back().values = Matrix(*sum.values, sum.down);
    }
    if (form_.softmax)
      body.softmax = {.slope = form_.softmax->slope, .least = ReadDense(form_.softmax->least)};
    if (blocks.states != nullptr) {
      body.map = {*ReadDense(blocks.states), ReadDense(blocks.thresholds), Scores(MasksOf(form_))};
    }

    const std::vector<View> results = PlaceResults(frame_, op_, launch_.arguments);
    const auto write = [&](size_t result) {
      return Bind(results[result], Access::kWrite, kernel_, launch_);
    };
    if (body.softmax) body.softmax->maxima = write(0);
    for (size_t i = 0; i < body.sums.size(); ++i)
      body.sums[i].result = write(form_.first_sum() + i);
    launch_.flops =
        Flops(op_) * (body.map ? ExecutedShare(form_, {blocks.rows, blocks.columns}) : 1);
    kernel_.body = std::move(body);
    frame_.builder().Emit(frame_.builder().Enter(std::move(kernel_), std::move(launch_)));
    return absl::OkStatus();
  }

 private:
  // One parameter for each view, so that a backend sees which matrices are the same.
  int Read(const View& view) {
    const auto known = std::ranges::find(launch_.arguments, view);
    if (known != launch_.arguments.end()) return known - launch_.arguments.begin();
    return Bind(view, Access::kRead, kernel_, launch_);
  }

  std::optional<int> ReadDense(const Instruction* value) {
    if (value == nullptr) return std::nullopt;
    return Read(frame_.builder().Dense(frame_.ViewOf(*value)));
  }

  MatrixProgram Matrix(const OnAxes& matrix, bool of_rows) {
    const View view = frame_.ViewOf(*matrix.value);
    const int64_t depth = form_.sizes.size();
    MatrixDraft draft(
        Concat(form_.sizes, {view.dims.back()}),
        {form_.batch_axes(), of_rows ? form_.row_axes() : form_.column_axes(), {depth}});
    std::vector<ValueId> element = {draft.Load(Read(view), view, Concat(matrix.axes, {depth}))};
    MatrixProgram program = draft.Finish(element);
    program.element = element[0];
    return program;
  }

  // With the masks `opened` taken to let everything through.
  ScoreProgram Scores(const std::vector<ScoreMask>& opened) {
    MatrixDraft draft(form_.sizes, {form_.batch_axes(), form_.row_axes(), form_.column_axes()});
    ValueBuilder& values = draft.values();
    std::vector<ValueId> emitted(form_.function->id_bound()), results;
    const auto mask_of = [&](const Instruction* op) {
      return std::ranges::find(opened, op, &ScoreMask::condition);
    };
    for (const Instruction* op : form_.function->PostOrder()) {
      std::vector<ValueId> operands;
      for (const Instruction* operand : op->operands()) operands.push_back(emitted[operand->id()]);
      ValueId& value = emitted[op->id()];
      if (op->is_root()) {
        results = operands;
      } else if (mask_of(op) != opened.end()) {
        value = values.Constant(Literal::IntegerScalar(ElementType::kPred, mask_of(op)->open));
      } else if (op->is(Opcode::kSelect) && mask_of(op->operand(0)) != opened.end()) {
        value = operands[mask_of(op->operand(0))->open ? 1 : 2];
      } else if (op->is(Opcode::kParameter)) {
        value = Parameter(draft, op->as<ParameterAttrs>().number);
      } else {
        value = op->is(Opcode::kConstant) ? values.Constant(*op->as<ConstantAttrs>().value)
                                          : EmitElementwise(values, *op, operands);
      }
    }
    ScoreProgram scores = {draft.Finish(results)};
    if (form_.softmax) scores.matrix.element = results[0];
    scores.weights.assign(results.begin() + form_.first_sum(), results.end());
    return scores;
  }

  ValueId Parameter(MatrixDraft& draft, int64_t number) {
    if (number < form_.first_side()) return draft.values().Argument(number, ElementType::kF32);
    const OnAxes& side = form_.sides[number - form_.first_side()];
    const View view = frame_.ViewOf(*side.value);
    return draft.Load(Read(view), view, side.axes);
  }

  Frame& frame_;
  const Instruction& op_;
  const Attention form_;
  Kernel kernel_ = {.name = "attention"};
  Launch launch_;
};

}  // namespace

absl::Status LowerAttention(Frame& frame, const Instruction& op) {
  return AttentionLowering(frame, op).Run();
}

}  // namespace meshloom
