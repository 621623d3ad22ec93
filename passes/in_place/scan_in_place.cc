#include "passes/in_place/scan_in_place.h"

#include <optional>
#include <utility>
#include <vector>

#include "ir/analysis/dataflow.h"
#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/stacks.h"
#include "ir/rewrite.h"
#include "passes/in_place/ancestry.h"
#include "passes/repack.h"

namespace meshloom {
namespace {

// The element of the state whose memory the stack `written` should take, if any.
std::optional<int64_t> StackToOverwrite(const Instruction& loop, int64_t written,
                                        const HostScalars& host, const Ownership& ownership) {
  const std::optional<SliceOrder> order = OrderOfWrites(loop, written, host);
  if (!order) return std::nullopt;
  const Instructions& initial = loop.operand(0)->operands();
  const Instruction* result = ResultValues(loop)[written];
  const auto can_take = [&](int64_t read) {
    const Instruction& array = *initial[read];
    return array.shape == initial[written]->shape && OnlyUser(array) != nullptr &&
           ownership.MayOverwrite(array) &&
           ownership.spaces().Of(loop, read) == ownership.spaces().Of(loop, written) &&
           OrderOfReads(loop, read, host) == order;
  };
  for (size_t read = 0; read < initial.size() && result != nullptr; ++read) {
    if (ownership.HeirOf(*initial[read]) == result && can_take(read)) return read;
  }
  const Instruction* slice =
      FindAncestor(*loop.called[1]->root()->operand(written)->operand(1), [&](const auto& each) {
        const auto read =
            each.is(Opcode::kDynamicSlice) ? StateIndex(*each.operand(0)) : std::nullopt;
        return read && can_take(*read);
      });
  return slice != nullptr ? StateIndex(*slice->operand(0)) : std::nullopt;
}

// Returns the elements of the state that nothing reads any more.
Dims MergeStacks(Instruction& loop, const HostScalars& host, const Ownership& ownership) {
  Dims merged;
  if (!HasFlatState(loop) || OnlyUser(*loop.operand(0)) == nullptr) return merged;
  Instruction& initial = *loop.operand(0);
  for (size_t written = 0; written < initial.operands().size(); ++written) {
    const std::optional<int64_t> read = StackToOverwrite(loop, written, host, ownership);
    if (!read || ResultValues(loop)[*read] != nullptr) continue;
    initial.SetOperand(written, initial.operand(*read));
    Instruction* stack = ElementsOfParameter(*loop.called[1], written)[0];
    for (Instruction* reader :
         Instructions(ElementsOfParameter(*loop.called[1], *read)[0]->users())) {
      if (!reader->is_root()) reader->SetOperand(0, stack);
    }
    merged.push_back(*read);
  }
  return merged;
}

absl::Status DropFromState(Instruction& loop, DimSpan unread) {
  Builder b(loop);
  const int64_t size = loop.shape.elements().size();
  const auto placeholder = [&](int64_t index, Instruction* /*state*/, Builder& at) {
    return at.Uninitialized(loop.shape.elements()[index]);
  };
  const Repacking fewer = {.kept = Complement(size, unread), .remake = placeholder};
  ReplaceResults(b, loop, Unpacked(RepackedLoop(loop, fewer, b), size, fewer, b)->operands());
  // Side effects would keep it from dying.
  for (Instruction* element : Instructions(loop.users())) loop.parent().Remove(element);
  loop.parent().Remove(&loop);
  return b.status();
}

}  // namespace

absl::StatusOr<bool> ScanInPlace(Module& module, PassContext& /*context*/) {
  const HostScalars host(module);
  const Ownership ownership(module);
  std::vector<std::pair<Instruction*, Dims>> shrinking;
  for (const Computation* computation : module.ArrayComputations()) {
    for (Instruction* op : computation->PostOrder()) {
      Dims unread = op->is(Opcode::kWhile) ? MergeStacks(*op, host, ownership) : Dims();
      if (!unread.empty()) shrinking.emplace_back(op, std::move(unread));
    }
  }
  // Not before, since `host` goes by addresses.
  for (const auto& [loop, unread] : shrinking) MESHLOOM_TRY(DropFromState(*loop, unread));
  return !shrinking.empty();
}

}  // namespace meshloom
