#include "passes/attention/scans/reuse_attention.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "ir/analysis/loops.h"
#include "ir/analysis/queries.h"
#include "ir/analysis/strides.h"
#include "passes/attention/region.h"
#include "passes/memory/loop_pairs.h"

namespace meshloom {
namespace attention {
namespace {

// Tells whether a value of the reader's trip equals one of the writer's trip that it answers to.
class SameTrip {
 public:
  explicit SameTrip(const memory::LoopPair& pair) : pair_(pair) {
    for (const auto& stack : pair.stacks) {
      for (const Instruction* slice : stack.slices) stacked_[slice] = stack.value;
    }
  }

  // Recursive: a mask has few ops, and all else soon ends at a stack.
  bool Equal(const Instruction& early, const Instruction& late, int depth = 0) {
    constexpr int kDeepest = 512;
    if (early.shape != late.shape || depth > kDeepest) return false;
    if (const auto known = known_.find({&early, &late}); known != known_.end())
      return known->second;
    const Arrangement a = Arranged(early), b = Arranged(late);
    const bool equal =
        a.strides == b.strides && (a.source == b.source || AreAlike(*a.source, *b.source, depth));
    return known_[{&early, &late}] = equal;
  }

 private:
  // The two bodies reshape and transpose one array by different routes.
  struct Arrangement {
    const Instruction* source;
    Dims strides;
  };

  Arrangement Arranged(const Instruction& value) const {
    if (!value.shape.is_array()) return {&value};
    std::optional<Dims> strides;
    Arrangement inner;
    if (const auto stacked = stacked_.find(&value); stacked != stacked_.end()) {
      inner = Arranged(*stacked->second);
      strides = ReshapeStrides(stacked->second->dims(), inner.strides, value.dims());
      if (!strides) inner.source = stacked->second;
    } else if (Rearranges(value)) {
      inner = Arranged(*value.operand(0));
      strides = ViewStrides(value, inner.strides);
      if (!strides) inner.source = value.operand(0);
    } else {
      inner.source = &value;
    }
    // A reshape that has to move data makes a dense array of its operand's elements.
    inner.strides = strides.value_or(RowMajorStrides(value.dims()));
    for (int64_t dim = 0; dim < value.shape.rank(); ++dim) {
      if (value.shape.dim(dim) == 1) inner.strides[dim] = 0;
    }
    return inner;
  }

  bool AreAlike(const Instruction& early, const Instruction& late, int depth) {
    if (&late.parent() != pair_.reader->called[1]) return false;
    if (const auto i = StateIndex(early), j = StateIndex(late); i || j) {
      return i && j && IsLoopInvariant(*pair_.writer, *i) && IsLoopInvariant(*pair_.reader, *j) &&
             pair_.writer->operand(0)->operand(*i) == pair_.reader->operand(0)->operand(*j);
    }
    if (Rearranges(early) || Rearranges(late)) return Equal(early, late, depth + 1);
    const bool is_plain = !early.is(Opcode::kUninitialized) && !early.is(Opcode::kCustomCall) &&
                          (!early.is(Opcode::kConstant) || early.as<ConstantAttrs>().value);
    return is_plain && early.opcode() == late.opcode() && early.shape == late.shape &&
           early.attrs == late.attrs &&
           std::ranges::equal(early.called, late.called,
                              [](auto* a, auto* b) { return SameComputation(*a, *b); }) &&
           std::ranges::equal(early.operands(), late.operands(),
                              [&](auto* a, auto* b) { return Equal(*a, *b, depth + 1); });
  }

  const memory::LoopPair& pair_;
  absl::flat_hash_map<const Instruction*, const Instruction*> stacked_;
  absl::flat_hash_map<std::pair<const Instruction*, const Instruction*>, bool> known_;
};

absl::Status Reuse(memory::LoopPair pair, Remarks& remarks) {
  SameTrip same(pair);
  pair.stacks.clear();
  memory::Cut cut;
  const Instructions early_ops = pair.writer->called[1]->PostOrder();
  for (Instruction* late : pair.reader->called[1]->PostOrder()) {
    if (!late->is(Opcode::kAttention) || !late->hints.repeated || !late->shape.is_tuple()) continue;
    const auto early = std::ranges::find_if(early_ops, [&](const Instruction* op) {
      return op->is(Opcode::kAttention) && same.Equal(*op, *late);
    });
    if (early == early_ops.end()) continue;
    Builder b(**early);
    for (Instruction* result : late->users()) {
      cut.kept.push_back(b.Element(*early, result->as<TupleIndexAttrs>().index));
      pair.stacks.push_back({cut.kept.back(), {result}});
    }
    remarks.push_back(
        {.pass = "reuse-attention",
         .origin = late->origin,
         .message = "the gradient's first pass is the forward loop's, which stacks its results",
         .on_attention = true});
  }
  return cut.kept.empty() ? absl::OkStatus() : pair.Restack(cut, {});
}

}  // namespace
}  // namespace attention

absl::StatusOr<bool> ReuseAttention(Module& module, PassContext& context) {
  Instructions repeated;
  for (const Computation* computation : module.ArrayComputations()) {
    std::ranges::copy_if(computation->PostOrder(), std::back_inserter(repeated),
                         [](const Instruction* op) { return op->hints.repeated.has_value(); });
  }
  if (repeated.empty()) return false;
  for (const memory::LoopPair& pair : memory::LoopPair::AllIn(module)) {
    MESHLOOM_TRY(attention::Reuse(pair, context.remarks));
  }
  for (Instruction* op : repeated) op->hints.repeated.reset();
  return true;
}

}  // namespace meshloom
