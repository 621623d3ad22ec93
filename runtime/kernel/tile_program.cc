#include "runtime/kernel/tile_program.h"

#include <algorithm>

namespace meshloom {
namespace {

uint64_t DimsOf(const Affine& affine) {
  uint64_t dims = 0;
  for (size_t d = 0; d < affine.strides.size(); ++d) {
    if (affine.strides[d] != 0) dims |= uint64_t{1} << d;
  }
  return dims;
}

uint64_t DimsOf(const Box& box, DimSpan sizes) {
  uint64_t dims = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (box.low[d] > 0 || box.high[d] < sizes[d]) dims |= uint64_t{1} << d;
  }
  return dims;
}

}  // namespace

bool TileProgram::HasOrderedReduction() const {
  return std::ranges::any_of(reductions, &Reduction::ordered);
}

std::vector<ValueId> OperandsOf(const Value& value, absl::Span<const Reduction> reductions) {
  if (const auto* compute = std::get_if<ComputeOp>(&value.op)) return compute->operands;
  if (const auto* narrow = std::get_if<NarrowOp>(&value.op)) return {narrow->operand};
  if (const auto* load = std::get_if<LoadOp>(&value.op); load && load->from.dynamic != kNoValue) {
    return {load->from.dynamic};
  }
  if (const auto* reduce = std::get_if<ReduceOp>(&value.op)) {
    const Reduction& reduction = reductions[reduce->reduction];
    std::vector<ValueId> operands = reduction.inputs;
    operands.insert(operands.end(), reduction.identities.begin(), reduction.identities.end());
    return operands;
  }
  return {};
}

std::vector<uint64_t> VaryingDims(const TileProgram& program) {
  const uint64_t all = (uint64_t{1} << program.dims.size()) - 1;
  std::vector<uint64_t> varying;
  varying.reserve(program.values.size());
  for (const Value& value : program.values) {
    uint64_t dims = 0;
    for (ValueId operand : OperandsOf(value, program.reductions)) dims |= varying[operand];
    if (const auto* index = std::get_if<IndexOp>(&value.op)) {
      dims = DimsOf(index->affine);
    } else if (const auto* inside = std::get_if<InsideOp>(&value.op)) {
      dims = DimsOf(inside->box, program.dims);
    } else if (const auto* load = std::get_if<LoadOp>(&value.op)) {
      dims |= DimsOf(load->from.affine);
      if (load->from.mask) dims |= DimsOf(*load->from.mask, program.dims);
    } else if (std::holds_alternative<ArgumentOp>(value.op)) {
      dims = all;
    } else if (std::holds_alternative<ReduceOp>(value.op)) {
      dims &= all >> program.reduced_rank;
    }
    varying.push_back(dims);
  }
  return varying;
}

std::vector<int> Phases(const TileProgram& program) {
  std::vector<int> phases;
  phases.reserve(program.values.size());
  for (const Value& value : program.values) {
    int phase = 0;
    for (ValueId operand : OperandsOf(value, program.reductions)) {
      phase = std::max(phase, phases[operand]);
    }
    phases.push_back(std::holds_alternative<ReduceOp>(value.op) ? phase + 1 : phase);
  }
  return phases;
}

std::optional<Opcode> CombinerOpcode(const ScalarFunction& function) {
  if (function.results.size() != 1) return std::nullopt;
  const auto* compute = std::get_if<ComputeOp>(&function.values[function.results[0]].op);
  if (compute == nullptr || compute->operands.size() != 2) return std::nullopt;
  const auto* a = std::get_if<ArgumentOp>(&function.values[compute->operands[0]].op);
  const auto* b = std::get_if<ArgumentOp>(&function.values[compute->operands[1]].op);
  if (a == nullptr || b == nullptr || a->index != 0 || b->index != 1) return std::nullopt;
  return compute->opcode;
}

}  // namespace meshloom
