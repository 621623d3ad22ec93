#include "passes/matmul/fuse_contractions.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include <absl/strings/str_format.h>

#include "ir/analysis/contractions.h"
#include "ir/rewrite.h"
#include "passes/fusion/outline.h"
#include "passes/matmul/dot_shape.h"
#include "passes/matmul/dot_types.h"
#include "passes/matmul/operand_expression.h"

namespace meshloom {
namespace {

using Expressions = std::array<OperandExpression, 2>;

// Kernels count rows, columns and terms in 32 bits.
constexpr int64_t kLongestAxis = std::numeric_limits<int32_t>::max() / 2;

class ContractionFuser {
 public:
  ContractionFuser(Builder& b, Instruction& op, const HostScalars& host, PassContext& context)
      : b_(b), op_(op), host_(host), context_(context), target_(context.target) {}

  bool Run() {
    const bool ragged = !op_.is(Opcode::kDot);
    if (!ragged && !IsMatrixProduct(op_)) return false;
    const bool required = ragged || LibraryLacksIntegers() || RepeatsElements(*op_.operand(0)) ||
                          RepeatsElements(*op_.operand(1));
    if (!required && !MayGain()) return false;
    if (std::ranges::any_of(op_.operands(),
                            [](const Instruction* x) { return x->shape.element_count() == 0; })) {
      op_.ReplaceWith(b_.Fill(op_.shape, 0));
      return true;
    }
    Instruction* typed = WithKernelTypes();
    if (const std::optional<Expressions> chosen = Choose(*typed, required)) {
      op_.ReplaceWith(b_.Convert(Fused(*typed, *chosen), op_.type()));
    }
    b_.computation().Remove(typed);
    return true;
  }

 private:
  // What to compute inside the kernel, or nothing to leave the dot to the library.
  std::optional<Expressions> Choose(const Instruction& typed, bool required) {
    const ContractionShape shape = ShapeOf(typed);
    if (std::max({shape.batch, shape.m, shape.n, shape.k}) > kLongestAxis) {
      if (!op_.is(Opcode::kDot))
        b_.Refuse(NotSupported("a ragged-dot has over ", kLongestAxis, " rows, columns or terms"),
                  op_.shape);
      return std::nullopt;
    }
    const Expressions computed = {ComputedOperand(*typed.operand(0), host_),
                                  ComputedOperand(*typed.operand(1), host_)};
    auto [seconds, chosen] = Cheapest(typed, shape, computed);
    if (!required && !BeatsTheLibrary(seconds, typed, computed)) return std::nullopt;
    return std::move(chosen);
  }

  Instruction* Fused(Instruction& typed, const Expressions& chosen) {
    const auto inside = [&](const Use& use, int side) {
      const auto& ops = chosen[side].ops;
      return ops.contains(use.value()) &&
             (use.user == &typed ? use.slot == side : ops.contains(use.user));
    };
    return Outline(b_, FusionKind::kContraction, {&typed},
                   [&](const Use& use) { return inside(use, 0) || inside(use, 1); });
  }

  // A dot of small matrices is left to be a reduction, which can fuse with its neighbours.
  bool LibraryLacksIntegers() const {
    constexpr double kSmallFlops = 1 << 16;
    const bool takes_bytes =
        op_.type() != ElementType::kPred && ByteWidth(op_.type()) <= 4 && ReadsSignedBytes(op_);
    return !IsFloat(op_.type()) && !takes_bytes &&
           Flops(op_) > kSmallFlops * SizeAlong(*op_.operand(0), DimsOfOperand(op_, 0).batch);
  }

  bool MayGain() const {
    const Instruction &lhs = *op_.operand(0), &rhs = *op_.operand(1);
    // Libraries have units for eight-bit operands, which our kernel would not beat.
    if (!IsFloat(op_.type()) || (ByteWidth(lhs.type()) == 1 && ByteWidth(rhs.type()) == 1)) {
      return false;
    }
    // Saving a small copy is no reason to leave a tuned library.
    const int64_t traffic = lhs.shape.byte_size() + rhs.shape.byte_size() + op_.shape.byte_size();
    return std::ranges::any_of(op_.operands(), [&](const Instruction* x) {
      const bool widens =
          ByteWidth(x->type()) < std::max(ByteWidth(lhs.type()), ByteWidth(rhs.type()));
      return x->shape.byte_size() >= traffic / 8 &&
             (widens || !ComputedOperand(*x, host_).ops.empty());
    });
  }

  // A copy of the contraction with one type of operand.
  Instruction* WithKernelTypes() {
    Instruction* copy = b_.computation().AddClone(op_, op_.operands());
    ReadNarrowIntegers(*copy);
    ReadNarrowFloats(*copy);
    const ElementType type = KernelOperandType(*copy, target_);
    if (!target_.capabilities().has_tf32 || type != ElementType::kF32) {
      RoundOperandsToTf32(b_, *copy);
    }
    for (const int side : {0, 1}) copy->SetOperand(side, b_.Convert(copy->operand(side), type));
    if (ComputeType(copy->type()) != ComputeType(type)) {
      copy->shape = copy->shape.WithType(ComputeType(type));
    }
    return copy;
  }

  ContractionShape ShapeOf(const Instruction& typed) const {
    const Instruction &lhs = *typed.operand(0), &rhs = *typed.operand(1);
    const OperandDims dims = DimsOfOperand(typed, 0);
    ContractionShape shape = {
        .batch = SizeAlong(lhs, dims.batch),
        .m = SizeAlong(lhs, dims.free),
        .k = SizeAlong(lhs, dims.contracting),
        .n = SizeAlong(rhs, DimsOfOperand(typed, 1).free),
        .operand_type = lhs.type(),
        .allow_tf32 = PrecisionOf(typed)->AllowsTf32(context_.options.allow_tf32),
        .epilogue = {.bytes = static_cast<double>(typed.shape.byte_size())}};
    if (!typed.is(Opcode::kDot)) {
      const bool cuts_rows = !DimsOfOperand(typed, 1).batch.empty();
      (cuts_rows ? shape.row_groups : shape.depth_groups) = typed.operand(2)->shape.dim(0);
    }
    return shape;
  }

  // Its readers share the cost.
  double SecondsToStore(const Instruction& operand, const OperandExpression& expression,
                        const Instruction& typed) const {
    if (expression.ops.empty()) return 0;
    const int64_t readers = std::ranges::count_if(
        operand.users(), [&](const Instruction* user) { return user != &typed; });
    return KernelSeconds(target_, expression.demand.bytes + operand.shape.byte_size(),
                         expression.demand.instructions * operand.shape.element_count()) /
           std::max<int64_t>(readers, 1);
  }

  // Of the ways to compute or store each operand.
  std::pair<double, Expressions> Cheapest(const Instruction& typed, const ContractionShape& shape,
                                          const Expressions& computed) const {
    std::pair<double, Expressions> best = {std::numeric_limits<double>::infinity(), {}};
    for (const int stored_sides : {0b00, 0b01, 0b10, 0b11}) {
      Expressions each = computed;
      double seconds = 0;
      for (const int side : {0, 1}) {
        if ((stored_sides >> side & 1) == 0) continue;
        Instruction& operand = *typed.operand(side);
        each[side] = StoredOperand(operand);
        seconds += RepeatsElements(operand) ? std::numeric_limits<double>::infinity()
                                            : SecondsToStore(operand, computed[side], typed);
      }
      ContractionShape priced = shape;
      priced.lhs = each[0].demand;
      priced.rhs = each[1].demand;
      if (TradesOperands(typed)) {
        std::swap(priced.m, priced.n);
        std::swap(priced.lhs, priced.rhs);
      }
      seconds += BestTiles(target_, priced).seconds;
      if (seconds < best.first) best = {seconds, std::move(each)};
    }
    return best;
  }

  bool BeatsTheLibrary(double seconds, const Instruction& typed, const Expressions& computed) {
    double library = MatmulSeconds(target_, *LibraryShapeOf(typed, context_.options));
    for (const int side : {0, 1}) {
      library += SecondsToStore(*typed.operand(side), computed[side], typed);
    }
    const bool wins = seconds < library;
    context_.remarks.push_back(
        {wins ? Remark::Kind::kApplied : Remark::Kind::kDeclined, "fuse-contractions", op_.origin,
         absl::StrFormat("predicted %.1f us in one kernel and %.1f us with its operands stored",
                         seconds * 1e6, library * 1e6)});
    return wins;
  }

  Builder& b_;
  Instruction& op_;
  const HostScalars& host_;
  PassContext& context_;
  const Target& target_;
};

}  // namespace

absl::StatusOr<bool> FuseContractions(Module& module, PassContext& context) {
  const HostScalars host(module);
  return RewriteEach(module, kContraction, [&](Builder& b, Instruction& op) {
    return ContractionFuser(b, op, host, context).Run();
  });
}

}  // namespace meshloom
