#include "passes/matmul/fold_fp8_scales.h"

#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace meshloom {
namespace {

struct ScaledFp8 {
  Instruction* source = nullptr;
  Instructions views;                                   // Last first.
  std::vector<std::pair<Opcode, Instruction*>> scales;  // Multiply or divide, and a scalar.
};

// The operand of a multiply or divide that is one scalar throughout.
std::optional<int> ScaleOperand(const Instruction& op) {
  auto is_scale = [&](int i) {
    return op.operand(i)->is(Opcode::kBroadcast) && op.operand(i)->operand(0)->dims().empty();
  };
  if ((op.is(Opcode::kMultiply) || op.is(Opcode::kDivide)) && is_scale(1)) return 1;
  return op.is(Opcode::kMultiply) && is_scale(0) ? std::optional(0) : std::nullopt;
}

bool KeepsElements(const Instruction& op) {
  return op.is(Opcode::kReshape) || op.is(Opcode::kTranspose) || op.is(Opcode::kShardingConstraint);
}

// Folding skips the rounding of `scaled`, which any other reader would see.
bool OnlyFeedsDots(const Instruction& scaled) {
  for (std::vector<const Instruction*> pending = {&scaled}; !pending.empty();) {
    const Instruction& value = *pending.back();
    pending.pop_back();
    if (value.is_root()) return false;
    for (const Instruction* user : value.users()) {
      if (user->is(Opcode::kDot)) continue;
      if (!KeepsElements(*user) && !ScaleOperand(*user)) return false;
      pending.push_back(user);
    }
  }
  return true;
}

std::optional<ScaledFp8> MatchScaledFp8(Instruction* value) {
  ScaledFp8 match;
  const Instruction* first_scaled = nullptr;
  while (!IsCommonFloat8(value->type())) {
    const std::optional<int> scale = ScaleOperand(*value);
    if (!IsFloat(value->type())) return std::nullopt;
    if (scale) {
      first_scaled = value;
      match.scales.emplace_back(value->opcode(), value->operand(*scale)->operand(0));
    } else if (KeepsElements(*value)) {
      match.views.push_back(value);
    } else if (!value->is(Opcode::kConvert) || !IsCommonFloat8(value->operand(0)->type())) {
      return std::nullopt;  // Any other convert may round.
    }
    value = value->operand(scale ? 1 - *scale : 0);
  }
  if (first_scaled != nullptr && !OnlyFeedsDots(*first_scaled)) return std::nullopt;
  match.source = value;
  return match;
}

absl::Status FoldScalesOf(Instruction& dot, const ScaledFp8& lhs, const ScaledFp8& rhs) {
  Builder builder(dot);
  Instructions operands;
  Instruction* scale = builder.Fill(Shape::Scalar(ElementType::kF32), 1);
  for (const ScaledFp8* side : {&lhs, &rhs}) {
    Instruction*& operand = operands.emplace_back(side->source);
    for (const Instruction* view : std::views::reverse(side->views)) {
      operand = dot.parent().AddClone(*view, {operand});
      operand->shape = view->shape.WithType(side->source->type());
    }
    for (const auto& [opcode, factor] : side->scales) {
      scale = builder.Binary(opcode, scale, builder.Convert(factor, ElementType::kF32));
    }
  }
  Instruction* result = dot.parent().AddClone(dot, operands);
  if (!lhs.scales.empty() || !rhs.scales.empty()) {
    // Before scaling, the sums can overflow f16.
    if (dot.type() == ElementType::kF16) result->shape = dot.shape.WithType(ElementType::kF32);
    result = builder.Binary(Opcode::kMultiply, builder.Convert(result, ElementType::kF32), scale);
  }
  dot.ReplaceWith(builder.Convert(result, dot.type()));
  dot.parent().Remove(&dot);
  return builder.status();
}

}  // namespace

absl::StatusOr<bool> FoldFp8Scales(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (Computation* computation : module.ArrayComputations()) {
    for (Instruction* dot : computation->PostOrder()) {
      // Libraries give fp8 products in these types only.
      const bool wide_enough =
          IsFloat(dot->type()) && !IsFloat8(dot->type()) && dot->type() != ElementType::kF64;
      if (!dot->is(Opcode::kDot) || !wide_enough) continue;
      if (dot->as<DotAttrs>().precision.info().tf32) continue;  // It rounds the scaled values.
      const std::optional<ScaledFp8> lhs = MatchScaledFp8(dot->operand(0));
      const std::optional<ScaledFp8> rhs = MatchScaledFp8(dot->operand(1));
      if (!lhs || !rhs || Instructions{lhs->source, rhs->source} == dot->operands()) continue;
      MESHLOOM_TRY(FoldScalesOf(*dot, *lhs, *rhs));
      changed = true;
    }
  }
  return changed;
}

}  // namespace meshloom
