#include "passes/matmul/canonicalize_dots.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/analysis/contractions.h"
#include "ir/analysis/host_scalars.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "ir/rewrite.h"
#include "passes/matmul/dot_shape.h"
#include "passes/matmul/dot_types.h"
#include "target/matmul/matmul_plan.h"

namespace meshloom {
namespace {

using enum ElementType;

// The order in which to work out a dot's results. A depthwise convolution's groups come first in
// the result, but may be last in its input, and neighbouring results should read neighbouring
// inputs.
Dims ResultOrder(const Instruction& dot) {
  Dims order = Sequence(0, dot.shape.rank());
  if (!RepeatsElements(*dot.operand(0))) return order;
  const OperandDims dims = DimsOfOperand(dot, 0);
  const Dims in_input = Concat(dims.batch, dims.free);
  std::ranges::sort(absl::MakeSpan(order).first(in_input.size()), {},
                    [&](int64_t d) { return in_input[d]; });
  return order;
}

// A library dot between conversions, or null if the types allow none.
Instruction* WithLibraryTypes(Builder& b, const Instruction& dot, const Target& target) {
  Instruction* lhs = dot.operand(0);
  Instruction* rhs = dot.operand(1);
  const bool has_f64 = lhs->type() == kF64 || rhs->type() == kF64 || dot.type() == kF64;
  ElementType result = IsFloat(dot.type()) ? (has_f64 ? kF64 : kF32) : kS32;
  if (!LibraryTakes(lhs->type(), rhs->type(), result, target)) {
    if (!IsFloat(result)) return nullptr;
    const ElementType common = CommonFloatType(dot, target);
    lhs = b.Convert(lhs, common);
    rhs = b.Convert(rhs, common);
    if (common == dot.type()) result = common;
  } else if (!IsFloat(result) && (dot.type() == kPred || ByteWidth(dot.type()) > 4)) {
    return nullptr;
  }
  return b.Add(Opcode::kDot, dot.shape.WithType(result), {lhs, rhs}, dot.attrs);
}

// Pads the contraction and the columns of an eight-bit dot, until cuBLASLt takes its dense form.
Instruction* AlignEightBits(Builder& b, Instruction& dot) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  std::array<Dims, 2> dims = {dot.operand(0)->dims(), dot.operand(1)->dims()};
  // The last of `which` grows until their product is a multiple.
  const auto align = [](Dims& sizes, DimSpan which, int64_t multiple) {
    const int64_t others = Product(Pick(sizes, which.first(which.size() - 1)));
    return sizes[which.back()] =
               RoundUp(sizes[which.back()], multiple / std::gcd(multiple, others));
  };
  dims[0][attrs.lhs_contracting.back()] = align(dims[1], attrs.rhs_contracting, kMatrixAlignment);
  const Dims shared = Concat(attrs.rhs_batch, attrs.rhs_contracting);
  if (shared.size() == dims[1].size()) dims[1].push_back(1);
  align(dims[1], Complement(dims[1].size(), shared), kMatrixAlignment / ByteWidth(dot.type()));
  if (dims[1] == dot.operand(1)->dims()) return &dot;
  Instruction* padded = PaddedDot(b, dot, dims);
  dot.ReplaceWith(Unpadded(b, padded, dot));
  return padded;
}

// Taking whatever lies behind the views to be dense.
Dims StridesOf(const Instruction& value, const HostScalars& host) {
  std::vector<const Instruction*> views;
  const Instruction* base = &value;
  for (; host.IsAddressable(*base); base = base->operand(0)) views.push_back(base);
  Dims strides = RowMajorStrides(base->dims());
  for (const Instruction* view : std::views::reverse(views)) {
    strides = ViewStrides(*view, strides).value_or(RowMajorStrides(view->dims()));
  }
  return strides;
}

// Has the dot write its result as the transpose after it lays it out, if the library can.
bool WriteTransposed(Builder& b, Instruction& dot, MatmulStrides strides, MatmulLimits limits) {
  Instruction* transpose = OnlyUser(dot);
  if (transpose != nullptr && transpose->is(Opcode::kReshape)) transpose = OnlyUser(*transpose);
  if (transpose == nullptr || !transpose->is(Opcode::kTranspose)) return false;
  const std::optional<Dims> out =
      ReshapeStrides(transpose->operand(0)->dims(),
                     Pick(RowMajorStrides(transpose->dims()),
                          InversePermutation(transpose->as<DimensionsAttrs>().dimensions)),
                     dot.dims());
  if (!out) return false;
  strides.out = *out;
  const std::optional<MatmulPlan> plan = PlanMatmul(dot, strides, limits);
  if (!plan || (HasShortPasses(*plan) && !limits.on_slices)) return false;
  // An update has a layout of its own, which lowering will find.
  const Instruction* next = OnlyUser(*transpose);
  if (next == nullptr || !(next->is(Opcode::kCopy) || next->is(Opcode::kDynamicUpdateSlice))) {
    transpose->ReplaceWith(b.Unary(Opcode::kCopy, transpose));
  }
  return true;
}

bool ChooseLayouts(Builder& b, Instruction& dot, const HostScalars& host, const Target& target) {
  const MatmulLimits limits = LimitsFor(dot, dot.operands(), target.capabilities());
  const MatmulStrides strides{StridesOf(*dot.operand(0), host), StridesOf(*dot.operand(1), host)};
  if (WriteTransposed(b, dot, strides, limits)) return true;
  // If only the smaller operand is copied, its contracting dimensions must follow the larger's.
  DotAttrs attrs = dot.as<DotAttrs>();
  const Dims steps = dot.operand(0)->shape.byte_size() > dot.operand(1)->shape.byte_size()
                         ? Pick(strides.lhs, attrs.lhs_contracting)
                         : Pick(strides.rhs, attrs.rhs_contracting);
  Dims major_first = Sequence(0, steps.size());
  std::ranges::sort(major_first, {}, [&](int64_t i) { return std::pair(-steps[i], i); });
  attrs.lhs_contracting = Pick(attrs.lhs_contracting, major_first);
  attrs.rhs_contracting = Pick(attrs.rhs_contracting, major_first);
  dot.attrs = attrs;

  const OperandCopies copies = ChooseOperandCopies(dot, strides.lhs, strides.rhs, limits);
  const auto copy = [&](int operand, Dims& batch, Dims& contracting) {
    const Dims order = MatrixOrder(dot, operand, limits);
    dot.SetOperand(operand, b.Unary(Opcode::kCopy, b.Transpose(dot.operand(operand), order)));
    batch = Pick(InversePermutation(order), batch);
    contracting = Pick(InversePermutation(order), contracting);
  };
  if (copies.lhs) copy(0, attrs.lhs_batch, attrs.lhs_contracting);
  if (copies.rhs) copy(1, attrs.rhs_batch, attrs.rhs_contracting);
  dot.attrs = attrs;
  return copies.lhs || copies.rhs || !IsIdentityPermutation(major_first);
}

bool Canonicalize(Builder& b, Instruction& original, const HostScalars& host,
                  const Target& target) {
  Instruction* dot = IsMatrixProduct(original) ? &original : nullptr;
  const bool narrowed = dot != nullptr && ReadNarrowIntegers(original);
  const bool in_tf32_units =
      dot != nullptr && target.capabilities().has_tf32 && dot->type() != kF64;
  const bool rounded = !in_tf32_units && RoundOperandsToTf32(b, original);
  if (dot != nullptr &&
      !LibraryTakes(dot->operand(0)->type(), dot->operand(1)->type(), dot->type(), target)) {
    dot = WithLibraryTypes(b, original, target);
  }
  if (dot == nullptr) {
    ReplaceWithReduction(b, original);
  } else if (dot != &original) {
    original.ReplaceWith(b.Convert(dot, original.type()));
  }
  if (dot != nullptr && LimitsFor(*dot, {}, target.capabilities()).eight_bit) {
    dot = AlignEightBits(b, *dot);
  }
  const bool copied = dot != nullptr && ChooseLayouts(b, *dot, host, target);
  return narrowed || rounded || copied || dot != &original;
}

}  // namespace

void ReplaceWithReduction(Builder& b, Instruction& dot) {
  const DotAttrs& attrs = dot.as<DotAttrs>();
  const bool of_doubles = IsFloat(dot.type()) && (dot.operand(0)->type() == ElementType::kF64 ||
                                                  dot.operand(1)->type() == ElementType::kF64);
  const ElementType type = of_doubles ? ElementType::kF64 : ComputeType(dot.type());
  const Dims space = Concat(dot.dims(), Pick(dot.operand(0)->dims(), attrs.lhs_contracting));
  const Dims batch = Sequence(0, attrs.lhs_batch.size());
  const Dims contracting = Sequence(dot.shape.rank(), space.size());
  const int64_t first_column = dot.operand(0)->shape.rank() - contracting.size();
  const auto spread = [&](int operand, DimSpan other_dims, const Dims& to) {
    Instruction* x = dot.operand(operand);
    const Dims& own_batch = operand == 0 ? attrs.lhs_batch : attrs.rhs_batch;
    const Dims free = Complement(x->shape.rank(), Concat(own_batch, other_dims));
    x = b.Transpose(b.Convert(x, type), Concat(own_batch, free, other_dims));
    return b.Broadcast(x, space, Concat(batch, to, contracting));
  };
  Instruction* lhs = spread(0, attrs.lhs_contracting, Sequence(batch.size(), first_column));
  Instruction* rhs = spread(1, attrs.rhs_contracting, Sequence(first_column, dot.shape.rank()));
  const bool logical = type == kPred;
  Instruction* sum = b.Binary(logical ? Opcode::kAnd : Opcode::kMultiply, lhs, rhs);
  Origin of_terms = dot.origin != nullptr ? *dot.origin : Origin();
  of_terms.multiplies_terms = true;
  sum->origin = std::make_shared<const Origin>(std::move(of_terms));
  const Dims order = ResultOrder(dot);
  sum = b.Transpose(sum, Concat(order, contracting));
  if (!contracting.empty()) {
    sum = b.Reduce(sum, b.Fill(Shape::Scalar(type), 0), contracting,
                   b.Combiner(logical ? Opcode::kOr : Opcode::kAdd, type));
  }
  sum = b.Convert(sum, dot.type());
  const Dims back = InversePermutation(order);
  // The convolution's own transpose most often undoes that order, which would hide it from fusion.
  if (Instruction* next = OnlyUser(dot); next != nullptr && next->is(Opcode::kTranspose)) {
    next->ReplaceWith(b.Transpose(sum, Pick(back, next->as<DimensionsAttrs>().dimensions)));
  }
  dot.ReplaceWith(b.Transpose(sum, back));
}

absl::StatusOr<bool> CanonicalizeDots(Module& module, PassContext& context) {
  const HostScalars host(module);
  return RewriteEach(module, Opcode::kDot, [&](Builder& b, Instruction& dot) {
    return Canonicalize(b, dot, host, context.target);
  });
}

}  // namespace meshloom
