#include "passes/in_place/initial_values.h"

#include "ir/analysis/loops.h"
#include "ir/analysis/memory_spaces.h"
#include "ir/analysis/stacks.h"
#include "ir/rewrite.h"

namespace meshloom {
namespace {

bool UnshareFill(Instruction& reader, int64_t slot) {
  const Instruction& fill = *reader.operand(slot);
  const bool is_fill = fill.is(Opcode::kBroadcast) || fill.is(Opcode::kIota);
  if (!is_fill || fill.users().size() == 1) return false;
  reader.SetOperand(slot, reader.parent().AddClone(fill, fill.operands()));
  return true;
}

bool UnshareFillsOf(Instruction& op) {
  bool changed = false;
  if (op.is(Opcode::kWhile) && HasFlatState(op)) {
    for (size_t i = 0; i < op.shape.elements().size(); ++i) {
      if (!IsLoopInvariant(op, i)) changed |= UnshareFill(*op.operand(0), i);
    }
  } else if (op.is(Opcode::kDynamicUpdateSlice) || op.is(Opcode::kScatter)) {
    for (int64_t i = 0; i < op.shape.leaf_count(); ++i) changed |= UnshareFill(op, i);
  }
  return changed;
}

}  // namespace

absl::StatusOr<bool> UninitializeStacks(Module& module, PassContext& /*context*/) {
  const HostScalars host(module);
  const MemorySpaces spaces(module);
  return RewriteEach(module, Opcode::kWhile, [&](Builder& b, Instruction& loop) {
    if (!HasFlatState(loop)) return false;
    const Instructions& before = loop.operand(0)->operands();
    Instructions initial = before;
    for (size_t i = 0; i < initial.size(); ++i) {
      if (initial[i]->is(Opcode::kUninitialized) || !OrderOfWrites(loop, i, host)) continue;
      initial[i] = b.Uninitialized(initial[i]->shape);
      if (spaces.OnHost(loop, i)) initial[i] = b.Unary(Opcode::kToHost, initial[i]);
    }
    if (initial == before) return false;
    loop.SetOperand(0, b.Tuple(initial));
    return true;
  });
}

absl::StatusOr<bool> UnshareFills(Module& module, PassContext& /*context*/) {
  bool changed = false;
  for (const Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) changed |= UnshareFillsOf(*op);
  }
  return changed;
}

}  // namespace meshloom
