#include "codegen/kernels/reciprocals.h"

#include <algorithm>
#include <vector>

#include "codegen/kernels/value_builder.h"

namespace meshloom {
namespace {

// A set of the types that a value's readers round it to. f32 stands for any other use.
using Roundings = uint32_t;
constexpr Roundings RoundingTo(ElementType type) { return 1U << static_cast<int>(type); }

std::vector<Roundings> RoundingsOf(const KernelDraft& draft) {
  const TileProgram& program = draft.program;
  std::vector<Roundings> roundings(program.values.size());
  for (const Store& store : program.stores) {
    roundings[store.value] |= RoundingTo(draft.views[store.to.parameter].type);
  }
  for (ValueId id = program.values.size(); id-- > 0;) {
    const Value& value = program.values[id];
    Roundings of_operands = RoundingTo(ElementType::kF32);
    if (const auto* narrow = std::get_if<NarrowOp>(&value.op)) {
      of_operands = RoundingTo(narrow->narrow);
    } else if (const auto* op = std::get_if<ComputeOp>(&value.op)) {
      // Clamping and then rounding is the same as rounding and then clamping.
      if (op->opcode == Opcode::kMinimum || op->opcode == Opcode::kMaximum) {
        of_operands = roundings[id];
      }
    }
    for (ValueId operand : OperandsOf(value, program.reductions)) roundings[operand] |= of_operands;
  }
  return roundings;
}

enum class Division : uint8_t {
  kExact,
  // A quotient of two bf16 values is never as near to a tie between two others as the product with
  // the reciprocal is to it.
  kProduct,
  // One correction by the remainder makes the product the f32 quotient, unless the remainder
  // underflows. The quotient is then far too small for f16 or an 8-bit float.
  kCorrectedProduct,
};

Division ChooseDivision(const ComputeOp& op, Roundings roundings, const ValueBuilder& values) {
  constexpr Roundings kShortRanges = [] {
    Roundings found = 0;
    for (const TypeInfo& row : kTypes) {
      const bool within_f16 = row.format.exponent_bits <= FormatOf(ElementType::kF16).exponent_bits;
      if (IsFloat(row.type) && within_f16) found |= RoundingTo(row.type);
    }
    return found;
  }();
  if ((roundings & ~kShortRanges) == 0) return Division::kCorrectedProduct;
  const auto holds_bf16 = [&](ValueId id) { return values.Holds(id, ElementType::kBF16); };
  return roundings == RoundingTo(ElementType::kBF16) && std::ranges::all_of(op.operands, holds_bf16)
             ? Division::kProduct
             : Division::kExact;
}

ValueId DivideByReciprocal(ValueBuilder& b, ValueId dividend, ValueId divisor, Division division) {
  const auto number = [&](double value) { return b.Float(ElementType::kF32, value); };
  const auto fma = [&](ValueId x, ValueId y, ValueId z) {
    return b.Add({ElementType::kF32, ComputeOp{Opcode::kFma, {x, y, z}}});
  };
  // Both are scaled, so that the reciprocal neither overflows nor loses bits.
  const ValueId size = b.Unary(Opcode::kAbs, divisor);
  const ValueId scale = b.Select(
      b.Compare(Comparison::kGt, size, number(0x1p64)), number(0x1p-64),
      b.Select(b.Compare(Comparison::kLt, size, number(0x1p-64)), number(0x1p64), number(1)));
  dividend = b.Binary(Opcode::kMultiply, dividend, scale);
  divisor = b.Binary(Opcode::kMultiply, divisor, scale);
  const ValueId reciprocal = b.Binary(Opcode::kDivide, number(1), divisor);
  const ValueId product = b.Binary(Opcode::kMultiply, dividend, reciprocal);
  if (division == Division::kProduct) return product;

  const ValueId remainder = fma(product, b.Unary(Opcode::kNegate, divisor), dividend);
  // Correcting a zero could turn its sign, and correcting an infinity would give NaN.
  const ValueId ordinary =
      b.Binary(Opcode::kAnd, b.Compare(Comparison::kNe, product, number(0)),
               b.Compare(Comparison::kLt, b.Unary(Opcode::kAbs, product), number(0x1p127)));
  return b.Select(ordinary, fma(remainder, reciprocal, product), product);
}

}  // namespace

void ShareReciprocals(KernelDraft& draft) {
  TileProgram& program = draft.program;
  const std::vector<uint64_t> varying = VaryingDims(program);
  const auto divides_rows = [&](const Value& value) {
    const auto along_rows = [&](ValueId id) {
      return varying[id] >> (program.dims.size() - 1) != 0;
    };
    const auto* op = std::get_if<ComputeOp>(&value.op);
    return op != nullptr && op->opcode == Opcode::kDivide && value.type == ElementType::kF32 &&
           along_rows(op->operands[0]) && !along_rows(op->operands[1]);
  };
  if (program.dims.empty() || std::ranges::none_of(program.values, divides_rows)) return;

  const std::vector<Roundings> roundings = RoundingsOf(draft);
  ValueBuilder b;
  std::vector<ValueId> renamed;
  for (Value value : program.values) {
    const bool candidate = divides_rows(value);
    RenameOperands(value, renamed);
    const auto* op = std::get_if<ComputeOp>(&value.op);
    const Division division =
        candidate ? ChooseDivision(*op, roundings[renamed.size()], b) : Division::kExact;
    if (division != Division::kExact) {
      renamed.push_back(DivideByReciprocal(b, op->operands[0], op->operands[1], division));
    } else if (auto* load = std::get_if<LoadOp>(&value.op)) {
      if (load->from.dynamic != kNoValue) load->from.dynamic = renamed[load->from.dynamic];
      renamed.push_back(b.Load(load->from, draft.views[load->from.parameter].type));
    } else if (const auto* narrow = std::get_if<NarrowOp>(&value.op)) {
      renamed.push_back(b.Narrow(narrow->mode, narrow->operand, narrow->narrow));
    } else {
      renamed.push_back(b.Add(value));
    }
  }
  program.values = b.Take();
  for (Reduction& reduction : program.reductions) {
    for (ValueId& input : reduction.inputs) input = renamed[input];
    for (ValueId& identity : reduction.identities) identity = renamed[identity];
  }
  for (Store& store : program.stores) {
    store.value = renamed[store.value];
    if (store.to.dynamic != kNoValue) store.to.dynamic = renamed[store.to.dynamic];
  }
}

}  // namespace meshloom
