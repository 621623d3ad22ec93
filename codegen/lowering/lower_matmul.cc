#include <algorithm>

#include "codegen/lowering/lower_ops.h"
#include "codegen/lowering/placement.h"
#include "codegen/lowering/views.h"
#include "runtime/host/overlap.h"
#include "target/matmul/library_epilogue.h"
#include "target/matmul/matmul_plan.h"

namespace meshloom {
namespace {

using Array = int64_t MatmulDim::*;

// One array of a product, as a batch of matrices.
View MatrixView(View view, const MatmulPlan& plan, const MatmulDim& rows, const MatmulDim& columns,
                Array array) {
  view.dims.clear();
  view.strides.clear();
  const auto append = [&](const MatmulDim& dim) {
    view.dims.push_back(dim.size);
    view.strides.push_back(dim.*array);
  };
  std::ranges::for_each(plan.batch, append);
  append(rows);
  append(columns);
  return view;
}

// Fixes the leading dimensions of a batch at `index`, and drops them.
View AtBatchIndex(View view, DimSpan index) {
  for (int64_t i : index) {
    view.offset = view.offset + i * view.strides.front() * ByteWidth(view.type);
    view.dims.erase(view.dims.begin());
    view.strides.erase(view.strides.begin());
  }
  return view;
}

MatrixWalk ResultWalk(const MatmulPlan& plan) {
  MatrixWalk walk = {.sizes = {{{}, {plan.m.size}, {plan.n.size}}},
                     .strides = {{{}, {plan.m.out}, {plan.n.out}}}};
  for (const MatmulDim& dim : plan.batch) {
    walk.sizes[0].push_back(dim.size);
    walk.strides[0].push_back(dim.out);
  }
  return walk;
}

Activation ActivationOf(const LibraryEpilogue& epilogue) {
  if (epilogue.activation == LibraryEpilogue::Activation::kRelu) return Activation::kRelu;
  return epilogue.activation == LibraryEpilogue::Activation::kNone ? Activation::kNone
                                                                   : Activation::kGeluTanh;
}

class MatmulLowering {
 public:
  MatmulLowering(Frame& frame, const Instruction& op)
      : frame_(frame),
        builder_(frame.builder()),
        op_(op),
        dot_(&op),
        library_(frame.lowering().context.target.capabilities()) {}

  absl::Status Run() {
    std::optional<LibraryEpilogue> epilogue = LibraryEpilogue{};
    if (op_.is(Opcode::kFusion)) epilogue = MatchFusion();
    limits_ = LimitsFor(*dot_, op_.operands(), library_);
    limits_.has_tile_epilogue = !epilogue;
    lhs_ = Operand(0);
    rhs_ = Operand(1);
    if (!epilogue) return EmitWithTileEpilogue();
    EmitWithLibraryEpilogue(*epilogue);
    return absl::OkStatus();
  }

 private:
  std::optional<LibraryEpilogue> MatchFusion() {
    const Computation& body = *op_.called[0];
    const Instructions inside = body.PostOrder();
    Instruction* dot = *std::ranges::find(inside, Opcode::kDot, &Instruction::opcode);
    dot_ = dot;
    const LibraryEpilogue epilogue = MatchLibraryEpilogue(
        *dot, [](const Instruction& addend) { return addend.is(Opcode::kParameter); });
    // The CPU's own epilogues are at least as fast, except that they cannot accumulate in passes.
    // They also round a narrow product, so its bits do not depend on what else is fused.
    const bool plain = epilogue.bias == nullptr && ActivationOf(epilogue) == Activation::kNone &&
                       (!IsFloat(dot->type()) || dot->type() == ComputeType(dot->type()));
    return epilogue.result == body.root() && (!library_.runs_kernels_as_epilogues || plain)
               ? std::optional(epilogue)
               : std::nullopt;
  }

  // The view of an operand of the dot or of its epilogue.
  View Input(const Instruction& value) {
    const bool fused = op_.is(Opcode::kFusion);
    return frame_.ViewOf(fused ? *op_.operand(value.as<ParameterAttrs>().number) : value);
  }

  bool StartsWell(const View& view) const {
    return !limits_.eight_bit || view.offset.KnownDivisor() % kMatrixAlignment == 0;
  }

  View Operand(int side) {
    View view = Input(*dot_->operand(side));
    if (StartsWell(view)) return view;
    View aligned = builder_.NewTemporary({view.type, view.dims}, "operand");
    builder_.Copy(view, aligned);
    return aligned;
  }

  // Canonicalization has seen to this, unless an operand ended up strided inside something else.
  void PrepareOperandsForDenseResult() {
    const OperandCopies copies = ChooseOperandCopies(*dot_, lhs_.strides, rhs_.strides, limits_);
    const auto copy = [&](View& operand, const Dims& strides) {
      View copied = builder_.NewTemporary({operand.type, operand.dims}, "operand");
      copied.strides = strides;
      builder_.Copy(std::exchange(operand, copied), copied);
    };
    if (copies.lhs) copy(lhs_, copies.strides.lhs);
    if (copies.rhs) copy(rhs_, copies.strides.rhs);
  }

  std::optional<MatmulPlan> PlanFor(const Dims& out_strides) const {
    return PlanMatmul(*dot_, {lhs_.strides, rhs_.strides, out_strides}, limits_);
  }

  MatrixProduct ProductOf(const MatmulPlan& plan, int64_t pass) const {
    MatrixProduct product{
        .lhs = MatrixView(plan.swapped ? rhs_ : lhs_, plan, plan.m, plan.k, &MatmulDim::lhs),
        .rhs = MatrixView(plan.swapped ? lhs_ : rhs_, plan, plan.k, plan.n, &MatmulDim::rhs)};
    product.lhs.offset = product.lhs.offset + pass * plan.passes.lhs * ByteWidth(product.lhs.type);
    product.rhs.offset = product.rhs.offset + pass * plan.passes.rhs * ByteWidth(product.rhs.type);
    return product;
  }

  absl::Status EmitWithTileEpilogue() {
    PrepareOperandsForDenseResult();
    const MatmulPlan plan = *PlanFor(RowMajorStrides(dot_->dims()));
    const MatrixWalk walk = ResultWalk(plan);
    MESHLOOM_ASSIGN(KernelDraft draft, DraftKernel(frame_, op_, {lhs_, rhs_}, &walk));
    MatrixProduct product = ProductOf(plan, 0);
    product.epilogue_column_rank = draft.column_rank;
    product.epilogue = builder_.TileLaunch(std::move(draft), "epilogue");
    Emit(product);
    return absl::OkStatus();
  }

  View PlaceResult(const std::optional<View>& addend, const std::optional<View>& bias) {
    std::vector<View> busy = {lhs_, rhs_};
    if (bias) busy.push_back(*bias);
    const auto fits = [&](const View& out) {
      const std::optional<MatmulPlan> plan = PlanFor(out.strides);
      if (!plan || !StartsWell(out) || MayOverlapAny(out, busy)) return false;
      if (addend && MayOverlap(out, *addend) && !SameElements(out, *addend)) return false;
      return !bias || (!plan->swapped && plan->n.size == bias->dims[0]);
    };
    if (const std::optional<View> home = FindHome(frame_, op_); home && fits(*home)) return *home;
    if (addend && frame_.IsSpare(*addend) && fits(*addend)) return *addend;
    PrepareOperandsForDenseResult();
    return builder_.NewTemporary(op_.shape, op_.name);
  }

  void EmitWithLibraryEpilogue(const LibraryEpilogue& epilogue) {
    std::optional<View> addend, bias;
    if (epilogue.addend != nullptr) addend = Input(*epilogue.addend);
    if (epilogue.bias != nullptr) bias = builder_.Dense(Input(*epilogue.bias));
    const View out = PlaceResult(addend, bias);
    frame_.Define(op_, out);
    if (addend && (addend->strides != out.strides || !StartsWell(*addend))) {
      builder_.Copy(*std::exchange(addend, out), out);
    }

    const MatmulPlan plan = *PlanFor(out.strides);
    for (int64_t pass = 0; pass < plan.passes.size; ++pass, addend = out) {
      MatrixProduct product = ProductOf(plan, pass);
      product.out = MatrixView(out, plan, plan.m, plan.n, &MatmulDim::out);
      product.scale = epilogue.scale;
      if (addend) product.addend = MatrixView(*addend, plan, plan.m, plan.n, &MatmulDim::out);
      if (pass + 1 == plan.passes.size) {
        product.bias = bias;
        product.activation = ActivationOf(epilogue);
      }
      EmitInBands(product);
    }
  }

  void EmitInBands(const MatrixProduct& whole) {
    const int64_t rows = whole.lhs.dims.end()[-2];
    const int64_t band =
        whole.lhs.type == ElementType::kS8 ? std::min(rows, library_.most_integer_rows) : rows;
    for (int64_t first = 0; first < rows; first += band) {
      MatrixProduct part = whole;
      const auto cut = [&](View& view) {
        view.offset = view.offset + first * view.strides.end()[-2] * ByteWidth(view.type);
        view.dims.end()[-2] = std::min(band, rows - first);
      };
      cut(part.lhs);
      cut(*part.out);
      if (part.addend) cut(*part.addend);
      Emit(part);
    }
  }

  // cuBLASLt has one batch stride, so other batch dimensions become a product for each index.
  // Products that it cannot batch, those with a bias, get a step each.
  void Emit(const MatrixProduct& whole) {
    const DimSpan batch = DimSpan(whole.lhs.dims).first(whole.lhs.dims.size() - 2);
    const DimSpan outer =
        batch.first(library_.one_batch_stride && !batch.empty() ? batch.size() - 1 : 0);
    Matmul matmul{.allow_tf32 = library_.has_tf32 && whole.lhs.type == ElementType::kF32 &&
                                dot_->as<DotAttrs>().precision.AllowsTf32(
                                    frame_.lowering().context.options.allow_tf32)};
    Dims index(outer.size());
    for (bool more = true; more;) {
      MatrixProduct& product = matmul.products.emplace_back(whole);
      product.lhs = AtBatchIndex(whole.lhs, index);
      product.rhs = AtBatchIndex(whole.rhs, index);
      if (whole.out) product.out = AtBatchIndex(*whole.out, index);
      if (whole.addend) product.addend = AtBatchIndex(*whole.addend, index);
      more = NextIndex(index, outer);
      if (more && !whole.bias) continue;
      builder_.Emit(matmul);
      matmul.products.clear();
    }
  }

  Frame& frame_;
  ProgramBuilder& builder_;
  const Instruction& op_;
  const Instruction* dot_;
  Capabilities library_;
  MatmulLimits limits_;
  View lhs_;
  View rhs_;
};

}  // namespace

absl::Status LowerMatmul(Frame& frame, const Instruction& op) {
  return MatmulLowering(frame, op).Run();
}

}  // namespace meshloom
