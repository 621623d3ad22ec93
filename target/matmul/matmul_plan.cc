#include "target/matmul/matmul_plan.h"

#include <algorithm>
#include <tuple>

#include "ir/analysis/strides.h"

namespace meshloom {
namespace {

using MatmulDims = std::vector<MatmulDim>;

// Past this many products or passes, each must be large enough to use the machine by itself.
constexpr int64_t kFewCalls = 16;
constexpr int64_t kEfficientSize = 64;
constexpr int64_t kFullSpeedSize = 256;
constexpr int64_t kMaxPasses = 8;

// Orders dimensions major first and joins those that are contiguous in all three arrays.
MatmulDims Coalesce(MatmulDims dims) {
  std::erase_if(dims, [](const MatmulDim& dim) { return dim.size == 1; });
  std::stable_sort(dims.begin(), dims.end(), [](const MatmulDim& a, const MatmulDim& b) {
    return std::tie(a.out, a.lhs, a.rhs) > std::tie(b.out, b.lhs, b.rhs);
  });
  MatmulDims joined;
  for (MatmulDim dim : dims) {
    if (!joined.empty()) {
      const MatmulDim& major = joined.back();
      if (major.lhs == dim.size * dim.lhs && major.rhs == dim.size * dim.rhs &&
          major.out == dim.size * dim.out) {
        dim.size *= major.size;
        joined.pop_back();
      }
    }
    joined.push_back(dim);
  }
  return joined;
}

// Removes the one that should be a matrix dimension: a unit-stride one, or else the largest.
MatmulDim TakeMatrixDim(MatmulDims& dims) {
  if (dims.empty()) return {};
  const auto best = std::ranges::max_element(dims, {}, [](const MatmulDim& dim) {
    return std::pair(dim.lhs == 1 || dim.rhs == 1 || dim.out == 1, dim.size);
  });
  const MatmulDim taken = *best;
  dims.erase(best);
  return taken;
}

int64_t SizeOf(const MatmulDims& dims) {
  int64_t size = 1;
  for (const MatmulDim& dim : dims) size *= dim.size;
  return size;
}

// Whether a matrix is row-major. If so, gives its dimensions of size 1 strides that say so.
bool MakeRowMajor(MatmulDim& rows, MatmulDim& columns, int64_t MatmulDim::* array) {
  if (columns.size > 1 && columns.*array != 1) return false;
  if (rows.size > 1 && rows.*array < columns.size) return false;
  columns.*array = 1;
  if (rows.size == 1) rows.*array = columns.size;
  return true;
}

bool MakeMatrix(MatmulDim& rows, MatmulDim& columns, int64_t MatmulDim::* array) {
  return MakeRowMajor(rows, columns, array) || MakeRowMajor(/*rows=*/columns, rows, array);
}

void SwapOperands(MatmulPlan& plan) {
  plan.swapped = true;
  std::swap(plan.m, plan.n);
  for (MatmulDim* dim : {&plan.m, &plan.n, &plan.k, &plan.passes}) std::swap(dim->lhs, dim->rhs);
  for (MatmulDim& dim : plan.batch) std::swap(dim.lhs, dim.rhs);
}

// Whether a copy of an operand would turn several short products into one long one.
bool HasSmallPieces(const MatmulPlan& plan) {
  if (HasShortPasses(plan)) return true;
  return std::ranges::any_of(plan.batch, [&](const MatmulDim& dim) {
    return (dim.rhs == 0 && plan.m.size < kFullSpeedSize) ||
           (dim.lhs == 0 && plan.n.size < kFullSpeedSize);
  });
}

Dims FreeDims(const Instruction& dot, int operand) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  return Complement(dot.operand(operand)->shape.rank(),
                    operand == 0 ? Concat(attrs.lhs_batch, attrs.lhs_contracting)
                                 : Concat(attrs.rhs_batch, attrs.rhs_contracting));
}

bool SuitsEightBits(MatmulPlan& plan, int64_t result_width) {
  if (!MakeRowMajor(plan.m, plan.k, &MatmulDim::lhs)) return false;
  if (!MakeRowMajor(plan.n, plan.k, &MatmulDim::rhs)) return false;
  int64_t operands = plan.k.size | plan.m.lhs | plan.n.rhs | plan.passes.lhs | plan.passes.rhs;
  int64_t results = plan.n.size | plan.m.out;
  for (const MatmulDim& dim : plan.batch) {
    operands |= dim.lhs | dim.rhs;
    results |= dim.out;
  }
  return (operands | results * result_width) % kMatrixAlignment == 0;
}

Dims MatrixOrderStrides(const Instruction& dot, int operand, MatmulLimits limits) {
  const Dims order = MatrixOrder(dot, operand, limits);
  return Pick(RowMajorStrides(Pick(dot.operand(operand)->dims(), order)),
              InversePermutation(order));
}

}  // namespace

bool HasShortPasses(const MatmulPlan& plan) {
  return plan.passes.size > 1 && plan.k.size < kFullSpeedSize;
}

bool LibraryTakes(ElementType lhs, ElementType rhs, ElementType result, const Target& target) {
  using enum ElementType;
  if (IsFloat8(lhs) && IsFloat8(rhs)) {
    const bool in_units = target.has_fp8_units() && (lhs == kF8E4M3FN || rhs == kF8E4M3FN);
    return (in_units || target.capabilities().takes_any_fp8) &&
           (result == kF16 || result == kBF16 || result == kF32);
  }
  if (lhs != rhs) return false;
  if (lhs == kS8) return result == kS32;
  return IsFloat(lhs) && (result == lhs || (IsNarrowFloat(lhs) && result == kF32));
}

MatmulLimits LimitsFor(const Instruction& dot, InstructionSpan operands,
                       const Capabilities& library) {
  const bool on_slices = std::ranges::any_of(operands, [](const Instruction* x) {
    while (IsView(*x) && !x->is(Opcode::kDynamicSlice)) x = x->operand(0);
    return x->is(Opcode::kDynamicSlice);
  });
  return {.one_batch_stride = library.one_batch_stride,
          .on_slices = on_slices,
          .eight_bit = library.wants_aligned_rows && ByteWidth(dot.operand(0)->type()) == 1};
}

std::optional<MatmulPlan> PlanMatmul(const Instruction& dot, const MatmulStrides& strides,
                                     MatmulLimits limits) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  const Dims& lhs = dot.operand(0)->dims();
  const Dims& rhs = dot.operand(1)->dims();
  MatmulDims batch, rows, columns, contracting;
  auto out = strides.out.begin();
  for (size_t i = 0; i < attrs.lhs_batch.size(); ++i) {
    const int64_t d = attrs.lhs_batch[i];
    batch.push_back({lhs[d], strides.lhs[d], strides.rhs[attrs.rhs_batch[i]], *out++});
  }
  for (int64_t d : FreeDims(dot, 0)) rows.push_back({lhs[d], strides.lhs[d], 0, *out++});
  for (int64_t d : FreeDims(dot, 1)) columns.push_back({rhs[d], 0, strides.rhs[d], *out++});
  for (size_t i = 0; i < attrs.lhs_contracting.size(); ++i) {
    const int64_t d = attrs.lhs_contracting[i];
    contracting.push_back({lhs[d], strides.lhs[d], strides.rhs[attrs.rhs_contracting[i]], 0});
  }
  rows = Coalesce(rows);
  columns = Coalesce(columns);
  contracting = Coalesce(contracting);

  MatmulPlan plan;
  plan.m = TakeMatrixDim(rows);
  plan.n = TakeMatrixDim(columns);
  plan.k = TakeMatrixDim(contracting);
  // Each pass rounds to the result's type. A ring does that at every step anyway.
  const bool may_pass =
      !limits.has_tile_epilogue && (limits.on_slices || !IsNarrowFloat(dot.type()));
  if (contracting.size() > 1 || SizeOf(contracting) > (may_pass ? kMaxPasses : 1)) {
    return std::nullopt;
  }
  plan.passes = TakeMatrixDim(contracting);
  if (SizeOf(rows) > kFewCalls && plan.m.size < kEfficientSize) return std::nullopt;
  if (SizeOf(columns) > kFewCalls && plan.n.size < kEfficientSize) return std::nullopt;

  batch.insert(batch.end(), rows.begin(), rows.end());
  batch.insert(batch.end(), columns.begin(), columns.end());
  plan.batch = Coalesce(batch);
  if (limits.one_batch_stride && plan.batch.size() > 1) {
    std::iter_swap(std::ranges::max_element(plan.batch, {}, &MatmulDim::size),
                   plan.batch.end() - 1);
    if (SizeOf(plan.batch) / plan.batch.back().size > kFewCalls) return std::nullopt;
  }

  if (!MakeRowMajor(plan.m, plan.n, &MatmulDim::out)) {
    SwapOperands(plan);
    if (!MakeRowMajor(plan.m, plan.n, &MatmulDim::out)) return std::nullopt;
  }
  if (limits.eight_bit) {
    return SuitsEightBits(plan, ByteWidth(dot.type())) ? std::optional(plan) : std::nullopt;
  }
  if (!MakeMatrix(plan.m, plan.k, &MatmulDim::lhs)) return std::nullopt;
  if (!MakeMatrix(plan.k, plan.n, &MatmulDim::rhs)) return std::nullopt;
  return plan;
}

Dims MatrixOrder(const Instruction& dot, int operand, MatmulLimits limits) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  if (operand == 0) return Concat(attrs.lhs_batch, FreeDims(dot, 0), attrs.lhs_contracting);
  return limits.eight_bit ? Concat(attrs.rhs_batch, FreeDims(dot, 1), attrs.rhs_contracting)
                          : Concat(attrs.rhs_batch, attrs.rhs_contracting, FreeDims(dot, 1));
}

OperandCopies ChooseOperandCopies(const Instruction& dot, DimSpan lhs_strides, DimSpan rhs_strides,
                                  MatmulLimits limits) {
  const auto with_copies = [&](bool lhs, bool rhs) {
    return OperandCopies{
        lhs,
        rhs,
        {lhs ? MatrixOrderStrides(dot, 0, limits) : Dims(lhs_strides.begin(), lhs_strides.end()),
         rhs ? MatrixOrderStrides(dot, 1, limits) : Dims(rhs_strides.begin(), rhs_strides.end()),
         RowMajorStrides(dot.dims())}};
  };
  const bool lhs_smaller = dot.operand(0)->shape.byte_size() <= dot.operand(1)->shape.byte_size();
  for (const auto& [lhs, rhs] : {std::pair(false, false), std::pair(lhs_smaller, !lhs_smaller),
                                 std::pair(!lhs_smaller, lhs_smaller)}) {
    OperandCopies copies = with_copies(lhs, rhs);
    const std::optional<MatmulPlan> plan = PlanMatmul(dot, copies.strides, limits);
    if (plan && (limits.on_slices || !HasSmallPieces(*plan))) return copies;
  }
  return with_copies(true, true);
}

}  // namespace meshloom
