#include "ir/analysis/score_masks.h"

#include <algorithm>

#include "ir/analysis/queries.h"

namespace meshloom {
namespace {

// Of two constants, the greater lets scores pass, whether it is added or multiplied.
std::optional<bool> OpenValue(const Instruction& reader) {
  if (!IsFloat(reader.type())) return std::nullopt;
  if (reader.is(Opcode::kConvert) && reader.operand(0)->type() == ElementType::kPred) return true;
  if (!reader.is(Opcode::kSelect)) return std::nullopt;
  const std::optional<Literal> on_true = SplatValue(*reader.operand(1));
  const std::optional<Literal> on_false = SplatValue(*reader.operand(2));
  if (on_true && on_false) return on_true->GetDouble(0) > on_false->GetDouble(0);
  return on_true || on_false ? std::optional(!on_true) : std::nullopt;
}

}  // namespace

bool PassesBounds(const Instruction& op) {
  switch (op.opcode()) {
    case Opcode::kAnd:
    case Opcode::kNot:
    case Opcode::kOr:
      return op.type() == ElementType::kPred;
    case Opcode::kCompare:
      return op.as<CompareAttrs>().order == FloatOrder::kPartial &&
             op.operand(0)->type() != ElementType::kPred;
    case Opcode::kConvert:
      return !IsFloat8(op.type()) && (IsFloat(op.type()) || !IsFloat(op.operand(0)->type()) ||
                                      op.type() == ElementType::kPred);
    case Opcode::kDivide:
    case Opcode::kExp:
    case Opcode::kExp2:
    case Opcode::kLogistic:
    case Opcode::kTanh:
      return IsFloat(op.type()) && !IsFloat8(op.type());
    case Opcode::kAbs:
    case Opcode::kAdd:
    case Opcode::kMaximum:
    case Opcode::kMinimum:
    case Opcode::kMultiply:
    case Opcode::kNegate:
    case Opcode::kSubtract:
      return op.type() != ElementType::kPred && !IsFloat8(op.type());
    default:
      return op.is(Opcode::kSelect) || op.is(Opcode::kConstant);
  }
}

std::vector<ScoreMask> MasksOf(const Attention& attention) {
  std::vector<ScoreMask> masks;
  std::vector<bool> bounded(attention.function->id_bound());
  for (const Instruction* op : attention.function->PostOrder()) {
    bounded[op->id()] =
        op->is(Opcode::kParameter)
            ? op->as<ParameterAttrs>().number >= attention.first_side()
            : PassesBounds(*op) && std::ranges::all_of(op->operands(), [&](const Instruction* x) {
                return bounded[x->id()];
              });
    const std::optional<bool> open = OpenValue(*op);
    if (open && bounded[op->operand(0)->id()] &&
        std::ranges::count(masks, op->operand(0), &ScoreMask::condition) == 0) {
      masks.push_back({op->operand(0), *open});
    }
  }
  return masks;
}

}  // namespace meshloom
