#include "ir/analysis/contractions.h"

#include <algorithm>

#include "ir/analysis/strides.h"

namespace meshloom {

OperandDims DimsOfOperand(const Instruction& contraction, int side) {
  const bool ragged = !contraction.is(Opcode::kDot);
  const DotAttrs& dot = ragged ? contraction.as<RaggedDotAttrs>().dot : contraction.as<DotAttrs>();
  OperandDims dims = {.batch = side == 0 ? dot.lhs_batch : dot.rhs_batch,
                      .contracting = side == 0 ? dot.lhs_contracting : dot.rhs_contracting};
  if (ragged && side == 1) dims.batch = contraction.as<RaggedDotAttrs>().rhs_group;
  dims.free =
      Complement(contraction.operand(side)->shape.rank(), Concat(dims.batch, dims.contracting));
  return dims;
}

int64_t SizeAlong(const Instruction& value, DimSpan dims) {
  return Product(Pick(value.dims(), dims));
}

Instruction* OverlappingWindows(Instruction& value) {
  Instruction* source = &value;
  while (IsView(*source) || source->is(Opcode::kConvert) || source->is(Opcode::kReverse) ||
         source->is(Opcode::kReducePrecision)) {
    source = source->operand(0);
  }
  const bool overlap =
      source->is(Opcode::kWindows) &&
      value.shape.element_count() > source->operand(0)->shape.element_count() &&
      std::ranges::any_of(source->as<WindowAttrs>().window,
                          [](const WindowDim& dim) { return dim.size > dim.stride; });
  return overlap ? source : nullptr;
}

}  // namespace meshloom
