#include "passes/fusion/fuse_library_epilogues.h"

#include "ir/analysis/strides.h"
#include "ir/ops/op_table.h"
#include "ir/rewrite.h"
#include "passes/fusion/outline.h"
#include "target/matmul/library_epilogue.h"

namespace meshloom {
namespace {

bool IsMatmul(const Instruction& op) { return op.is(Opcode::kDot) || op.is(Opcode::kFusion); }

bool IsGoodAddend(const Instruction& addend, const Instruction& dot) {
  const Instruction* source = &BehindViews(addend);
  if (source->is(Opcode::kGetTupleElement)) source = source->operand(0);
  // Of two dots that are summed, only one may take the sum.
  if (source->is(Opcode::kDot)) return source->id() < dot.id();
  return !Has(*source, kCollective) && !source->is(Opcode::kBroadcast) && !source->is(Opcode::kPad);
}

bool FuseEpilogue(Builder& b, Instruction& dot, const Target& target) {
  const LibraryEpilogue epilogue = MatchLibraryEpilogue(
      dot, [&](const Instruction& addend) { return IsGoodAddend(addend, dot); });
  if (epilogue.result == &dot) return false;
  if (target.capabilities().runs_kernels_as_epilogues &&
      (epilogue.addend == nullptr || !IsMatmul(*epilogue.addend))) {
    return false;
  }
  Instruction* fusion = Outline(b, FusionKind::kMatmul, {epilogue.result}, [&](const Use& use) {
    return use.user != &dot && use.value() != epilogue.addend && use.value() != epilogue.bias;
  });
  epilogue.result->ReplaceWith(fusion);
  return true;
}

}  // namespace

absl::StatusOr<bool> FuseLibraryEpilogues(Module& module, PassContext& context) {
  return RewriteEach(module, Opcode::kDot, [&](Builder& b, Instruction& dot) {
    return FuseEpilogue(b, dot, context.target);
  });
}

}  // namespace meshloom
