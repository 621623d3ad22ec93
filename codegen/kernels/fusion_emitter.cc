#include "codegen/kernels/fusion_emitter.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "codegen/kernels/elementwise.h"
#include "codegen/kernels/index.h"
#include "codegen/kernels/movement.h"
#include "ir/analysis/dataflow.h"
#include "ir/analysis/projection.h"
#include "ir/analysis/queries.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

// The iteration space, and the flat position of each point in the arrays that fill it and in
// those with one element for each reduced row.
struct Space {
  Dims dims;
  Dims point_strides;
  Dims row_strides;
  Dims parts;  // Dimensions that were split from one another share a part.
  int64_t first_trailing_part = std::numeric_limits<int64_t>::max();  // The first that is reduced.

  void Append(int64_t size, int64_t point_stride, int64_t row_stride = 0) {
    parts.push_back(dims.size());
    dims.push_back(size);
    point_strides.push_back(point_stride);
    row_strides.push_back(row_stride);
  }

  void Split(SplitRequest request) {
    const int d = request.dim;
    for (Dims* each : {&dims, &point_strides, &row_strides, &parts}) {
      each->insert(each->begin() + d, int64_t{(*each)[d]});
    }
    dims[d] /= request.minor;
    dims[d + 1] = request.minor;
    point_strides[d] *= request.minor;
    row_strides[d] *= request.minor;
  }
};

Space SpaceOfReduction(const Projection& projection) {
  Space space;
  for (const bool kept : {true, false}) {
    if (!kept) space.first_trailing_part = space.dims.size();
    int64_t point_stride = projection.kept() * projection.dropped();
    int64_t row_stride = projection.kept();
    for (const Projection::Run& run : projection.runs()) {
      point_stride /= run.size;
      if (run.kept) row_stride /= run.size;
      if (run.kept == kept) space.Append(run.size, point_stride, kept ? row_stride : 0);
    }
  }
  return space;
}

bool ReducesSomething(const Instruction& op) {
  return op.is(Opcode::kReduce) && Projection::OfReduce(op).dropped() > 1;
}

// What the kernel computes at each point in order to store `output`.
const Instruction& StoredValue(const Instruction& output) {
  return output.is(Opcode::kDynamicUpdateSlice) ? *output.operand(1) : output;
}

// Each axis is a part.
Space SpaceOf(const MatrixWalk& walk) {
  Space space;
  for (size_t axis = 0; axis < kAxes.size(); ++axis) {
    const size_t first = space.dims.size();
    for (size_t i = 0; i < walk.sizes[axis].size(); ++i) {
      if (walk.sizes[axis][i] > 1) space.Append(walk.sizes[axis][i], walk.strides[axis][i]);
    }
    if (space.dims.size() == first) space.Append(1, 0);
    std::fill(space.parts.begin() + first, space.parts.end(), axis);
  }
  return space;
}

// The sums and products that lead straight to a contraction's `operand`, by instruction id. They
// need not round, as the contraction is wider inside.
std::vector<bool> UnroundedOps(const Instruction& operand) {
  using enum Opcode;
  std::vector<bool> linear(operand.parent().id_bound());
  const Instructions order = operand.parent().PostOrder();
  for (const Instruction* op : std::views::reverse(order)) {
    const bool passes_on = Has(*op, kMovesData) || op->is(kAdd) || op->is(kSubtract) ||
                           op->is(kMultiply) || op->is(kDivide);
    linear[op->id()] = passes_on && IsFloat(op->type()) &&
                       std::ranges::all_of(op->users(), [&](const Instruction* user) {
                         return linear[user->id()] || Has(*user, kContraction);
                       });
  }
  return linear;
}

Space SpaceOf(const Computation& body) {
  Space space;
  for (const Instruction* op : body.PostOrder()) {
    if (ReducesSomething(*op)) return SpaceOfReduction(Projection::OfReduce(*op));
  }
  space.Append(StoredValue(*OutputsOf(body)[0]).shape.element_count(), 1);
  return space;
}

ElementType IndexTypeOf(const Computation& body, absl::Span<const View> views) {
  int64_t largest = 0;
  for (const Instruction* op : body.PostOrder()) {
    largest = std::max(largest, op->shape.element_count());
  }
  for (const View& view : views) {
    for (size_t d = 0; d < view.dims.size(); ++d) {
      largest = std::max(largest, view.dims[d] * view.strides[d]);
    }
  }
  return largest < (int64_t{1} << 30) ? ElementType::kS32 : ElementType::kS64;
}

// One attempt, on one space. Recursive: the size of a fusion is capped.
class Emitter {
 public:
  Emitter(const Computation& body, absl::Span<const KernelOperand> operands,
          absl::Span<const View> outputs, const Space& space)
      : body_(body),
        draft_(Bind(operands, outputs)),
        math_(values_, space.dims, IndexTypeOf(body, draft_.views)),
        movement_(values_, math_,
                  [this](const Instruction& op, const Index& at) { return Emit(op, at); }),
        points_{{Product(space.dims)}, {{{0, space.point_strides}}}, math_.everywhere()},
        row_strides_(space.row_strides),
        unrounded_(body.id_bound()),
        emitted_(body.id_bound()),
        reduced_(body.id_bound()) {
    draft_.program.dims = space.dims;
  }

  void EmitElement(const Instruction& operand) {
    unrounded_ = UnroundedOps(operand);
    draft_.element = Emit(operand, points_);
  }

  void EmitOutputs() {
    const Instructions outputs = OutputsOf(body_);
    for (size_t i = 0; i < outputs.size(); ++i) EmitStore(*outputs[i], i);
  }

  const std::optional<SplitRequest>& split_request() const { return math_.split_request(); }
  absl::StatusOr<KernelDraft> Take() {
    MESHLOOM_TRY(status_);
    draft_.program.values = values_.Take();
    return std::move(draft_);
  }

 private:
  KernelDraft Bind(absl::Span<const KernelOperand> operands, absl::Span<const View> outputs) {
    KernelDraft draft{.views = {outputs.begin(), outputs.end()}};
    for (const KernelOperand& operand : operands) {
      if (const auto* view = std::get_if<View>(&operand)) {
        bindings_.push_back({false, static_cast<int>(draft.views.size())});
        draft.views.push_back(*view);
      } else {
        bindings_.push_back({true, static_cast<int>(draft.scalars.size())});
        draft.scalars.push_back(std::get<HostExpr>(operand));
      }
    }
    return draft;
  }

  void EmitStore(const Instruction& output, int parameter) {
    const Instruction& value = StoredValue(output);
    const int64_t elements = value.shape.element_count();
    const Index at = elements == points_.shape[0]
                         ? points_
                         : Index{{elements}, {{{0, row_strides_}}}, math_.everywhere()};
    const ValueId stored = values_.ForStore(Emit(value, at), output.type());
    const View& view = draft_.views[parameter];
    const Index to = &value == &output ? at : movement_.Offset(output, value.dims(), at);
    draft_.program.stores.push_back(
        {math_.Address(parameter, view.dims, view.strides, to), stored});
  }

  ValueId Emit(const Instruction& op, const Index& at) {
    // One element is the same at every index.
    if (op.shape.element_count() == 1 && !at.shape.empty()) {
      return Emit(op, {{}, {}, math_.everywhere()});
    }
    for (const auto& [index, value] : emitted_[op.id()]) {
      if (index == at) return value;
    }
    const ValueId value = EmitAfresh(op, at);
    emitted_[op.id()].emplace_back(at, value);
    return value;
  }

  ValueId EmitAfresh(const Instruction& op, const Index& at) {
    switch (op.opcode()) {
      case Opcode::kParameter:
        return EmitParameter(op, at);
      case Opcode::kConstant:
        return values_.Constant(*op.as<ConstantAttrs>().value);
      case Opcode::kDot:
      case Opcode::kFusion:
      case Opcode::kRaggedDot:
        return values_.AsStored(values_.Add({ComputeType(op.type()), ArgumentOp{0}}), op.type());
      case Opcode::kReduce:
        return EmitReduce(op, at)[0];
      case Opcode::kGetTupleElement:
        return EmitReduce(*op.operand(0), at)[op.as<TupleIndexAttrs>().index];
      default:
        break;
    }
    if (!Has(op, kElementwise) && !op.is(Opcode::kBitcastConvert)) return movement_.Emit(op, at);
    std::vector<ValueId> operands;
    for (const Instruction* operand : op.operands()) operands.push_back(Emit(*operand, at));
    return EmitElementwise(values_, op, operands,
                           unrounded_[op.id()] ? Rounding::kAtTheEnd : Rounding::kEveryOp);
  }

  ValueId EmitParameter(const Instruction& parameter, const Index& at) {
    const auto [is_scalar, position] = bindings_[parameter.as<ParameterAttrs>().number];
    if (is_scalar) {
      return values_.Convert(values_.Add({ElementType::kS64, ScalarOp{position}}),
                             ComputeType(parameter.type()));
    }
    const View& view = draft_.views[position];
    return values_.Load(math_.Address(position, view.dims, view.strides, at), parameter.type());
  }

  // Fusion has made sure that `at` is the point's own row.
  const std::vector<ValueId>& EmitReduce(const Instruction& reduce, const Index& at) {
    std::vector<ValueId>& results = reduced_[reduce.id()];
    if (!results.empty()) return results;
    const size_t count = reduce.operands().size() / 2;
    const bool folds = ReducesSomething(reduce);
    std::vector<ValueId> inputs;
    for (size_t i = 0; i < count; ++i) {
      results.push_back(Emit(*reduce.operand(count + i), at));
      if (reduce.operand(i)->shape.element_count() == 0) continue;
      inputs.push_back(Emit(*reduce.operand(i), folds ? points_ : at));
    }
    absl::StatusOr<ScalarFunction> combiner = CombinerOf(reduce);
    status_.Update(combiner.status());
    if (inputs.empty() || !combiner.ok()) return results;

    std::vector<ValueId> identities;
    if (const std::optional<Literal> identity = IdentityOf(*reduce.called[0])) {
      identities = {values_.Constant(*identity)};
    }
    if (folds) inputs = AddReduction({inputs, identities, *combiner});
    // The initial values join in once, so they need not be identities.
    results = results == identities ? inputs : Apply(*combiner, results, inputs);
    for (size_t i = 0; i < count; ++i)
      results[i] = values_.AsStored(results[i], reduce.operand(i)->type());
    return results;
  }

  // A single op stays single, without wrapping its integers, so that backends recognize it.
  static absl::StatusOr<ScalarFunction> CombinerOf(const Instruction& reduce) {
    if (!IdentityOf(*reduce.called[0])) return EmitScalarFunction(reduce);
    ValueBuilder values;
    const ValueId first = values.Argument(0, reduce.type());
    const ValueId second = values.Argument(1, reduce.type());
    const ValueId result = EmitCombiner(values, *CombinerOpcode(*reduce.called[0]), first, second);
    return ScalarFunction{values.Take(), {result}};
  }

  std::vector<ValueId> AddReduction(Reduction reduction) {
    const int number = draft_.program.reductions.size();
    std::vector<ValueId> results;
    for (ValueId input : reduction.inputs) {
      const int result = results.size();
      results.push_back(values_.Add({values_.TypeOf(input), ReduceOp{number, result}}));
    }
    draft_.program.reductions.push_back(std::move(reduction));
    return results;
  }

  std::vector<ValueId> Apply(const ScalarFunction& combiner, std::vector<ValueId> arguments,
                             absl::Span<const ValueId> more) {
    arguments.insert(arguments.end(), more.begin(), more.end());
    std::vector<ValueId> renamed;
    for (Value value : combiner.values) {
      RenameOperands(value, renamed);
      const auto* argument = std::get_if<ArgumentOp>(&value.op);
      renamed.push_back(argument != nullptr ? arguments[argument->index] : values_.Add(value));
    }
    std::vector<ValueId> results;
    for (ValueId result : combiner.results) results.push_back(renamed[result]);
    return results;
  }

  struct Binding {
    bool is_scalar;
    int position;
  };

  const Computation& body_;
  std::vector<Binding> bindings_;  // By parameter number.
  KernelDraft draft_;
  ValueBuilder values_;
  IndexMath math_;
  MovementEmitter movement_;
  Index points_;
  Dims row_strides_;
  // By instruction id.
  std::vector<bool> unrounded_;
  std::vector<std::vector<std::pair<Index, ValueId>>> emitted_;
  std::vector<std::vector<ValueId>> reduced_;
  absl::Status status_;
};

// The space starts as coarse as it can be, and is split until no reshape needs a division.
absl::StatusOr<KernelDraft> EmitOver(Space& space, const Computation& body,
                                     absl::Span<const KernelOperand> operands,
                                     absl::Span<const View> outputs,
                                     absl::FunctionRef<void(Emitter&)> emit) {
  while (true) {
    Emitter emitter(body, operands, outputs, space);
    emit(emitter);
    if (!emitter.split_request()) return emitter.Take();
    space.Split(*emitter.split_request());
  }
}

void JoinWithinAxes(KernelDraft& draft, const Space& space) {
  const Dims parts = JoinDimensions(draft.program, space.parts);
  draft.batch_rank = std::ranges::count(parts, static_cast<int>(Axis::kBatch));
  draft.column_rank = std::ranges::count(parts, static_cast<int>(Axis::kColumns));
}

}  // namespace

MatrixWalk MatrixWalk::Of(DimSpan dims, const std::array<Dims, kAxes.size()>& dims_by_axis) {
  MatrixWalk walk;
  for (size_t axis = 0; axis < kAxes.size(); ++axis) {
    walk.sizes[axis] = Pick(dims, dims_by_axis[axis]);
    walk.strides[axis] = Pick(RowMajorStrides(dims), dims_by_axis[axis]);
  }
  return walk;
}

absl::StatusOr<KernelDraft> EmitFusion(const Computation& body,
                                       absl::Span<const KernelOperand> operands,
                                       absl::Span<const View> outputs, const MatrixWalk* walk) {
  Space space = walk != nullptr ? SpaceOf(*walk) : SpaceOf(body);
  MESHLOOM_ASSIGN(KernelDraft draft, EmitOver(space, body, operands, outputs,
                                              [](Emitter& emitter) { emitter.EmitOutputs(); }));
  RemoveDeadValues(draft.program);
  if (walk != nullptr) {
    JoinWithinAxes(draft, space);
  } else if (space.parts.back() < space.first_trailing_part) {
    FollowStoreOrder(draft.program);
  } else {
    draft.program.reduced_rank =
        std::ranges::count_if(JoinDimensions(draft.program, space.parts),
                              [&](int64_t part) { return part >= space.first_trailing_part; });
  }
  return draft;
}

absl::StatusOr<KernelDraft> EmitOperand(const Instruction& value,
                                        absl::Span<const KernelOperand> operands,
                                        const MatrixWalk& walk) {
  Space space = SpaceOf(walk);
  MESHLOOM_ASSIGN(KernelDraft draft,
                  EmitOver(space, value.parent(), operands, {},
                           [&](Emitter& emitter) { emitter.EmitElement(value); }));
  draft.element = RemoveAllBut(draft.program, draft.element);
  JoinWithinAxes(draft, space);
  return draft;
}

}  // namespace meshloom
