#include "passes/fusion/reads.h"

#include <algorithm>

#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

// How `op`, read through `access`, reads one of its operands.
std::optional<Projection> AccessToOperand(const Instruction& op, int64_t slot,
                                          const std::optional<Projection>& access) {
  if (!access) return std::nullopt;
  if (op.is(Opcode::kBroadcast)) {
    const std::optional<Projection> broadcast = Projection::OfBroadcast(op);
    return broadcast ? access->Then(*broadcast) : std::nullopt;
  }
  const bool in_order = Has(op, kElementwise) || op.is(Opcode::kReshape) ||
                        op.is(Opcode::kBitcastConvert) ||
                        (op.is(Opcode::kReduce) && 2 * slot < op.operands().size());
  if (in_order && op.operand(slot)->shape.element_count() == access->kept()) return access;
  return op.is(Opcode::kGetTupleElement) ? access : std::nullopt;
}

// What holds `value` in memory: views that stay outside kernels only point into it.
Instruction* StorageOf(Instruction* value, const std::vector<Role>& roles) {
  while (roles[value->id()].inlined && !roles[value->id()].anchored && !value->operands().empty()) {
    value = value->operand(0);
  }
  return value;
}

}  // namespace

int64_t IterationSize(const Instruction& op) {
  return (op.is(Opcode::kReduce) ? *op.operand(0) : op).shape.element_count();
}

std::vector<Read> ReadsOf(const Instruction& op, const std::vector<Role>& roles) {
  std::vector<Read> reads;
  if (!roles[op.id()].anchored) {
    for (Instruction* operand : op.operands()) reads.push_back({StorageOf(operand, roles)});
    return reads;
  }
  std::vector<Read> seen;
  const auto visit_operands = [&](const Instruction& user, std::optional<Projection> access) {
    for (size_t slot = 0; slot < user.operands().size(); ++slot) {
      if (UpdatesInPlace(user, slot)) {
        reads.push_back({StorageOf(user.operand(slot), roles)});
        continue;
      }
      Read read{user.operand(slot), AccessToOperand(user, slot, access)};
      const bool is_new = std::ranges::none_of(seen, [&](const Read& other) {
        return other.source == read.source && other.access == read.access;
      });
      if (is_new) seen.push_back(std::move(read));
    }
  };
  visit_operands(op, Projection::Identity(IterationSize(op)));
  for (size_t i = 0; i < seen.size(); ++i) {
    if (roles[seen[i].source->id()].inlined) {
      visit_operands(*seen[i].source, seen[i].access);
    } else {
      reads.push_back(seen[i]);
    }
  }
  return reads;
}

}  // namespace meshloom
