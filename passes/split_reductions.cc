#include "passes/split_reductions.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "ir/analysis/projection.h"
#include "ir/analysis/queries.h"
#include "ir/ops/factors.h"
#include "ir/partial_reduce.h"
#include "ir/rewrite.h"
#include "passes/pairs/pair_regions.h"

namespace meshloom {
namespace {

// How many pieces to cut each result's input into; 1 if the reduction is parallel enough.
int64_t PiecesWanted(const Projection& projection, const Target& target) {
  if (projection.is_identity() || projection.kept() == 0) return 1;
  // A task takes one row, or a strip of neighbouring columns.
  const bool columns = projection.runs().back().kept;
  const int64_t strip = columns ? target.capabilities().reduction_strip : 1;
  const int64_t tasks = CeilDiv(projection.kept(), strip);
  const int64_t tasks_wanted = target.capabilities().reduction_tasks;
  const int64_t shortest_piece = columns ? 256 : 16384;
  if (2 * tasks > tasks_wanted) return 1;
  return std::clamp<int64_t>(projection.dropped() / shortest_piece, 1, tasks_wanted / tasks);
}

// The divisor of `size` nearest below `wanted`, unless that is less than half of it.
int64_t EvenPieces(int64_t size, int64_t wanted) {
  for (int64_t pieces = wanted; 2 * pieces > wanted; --pieces) {
    if (size % pieces == 0) return pieces;
  }
  return wanted;
}

// The divisor of `size` nearest below `wanted`, however small.
int64_t WholePieces(int64_t size, int64_t wanted) {
  while (size % wanted != 0) --wanted;
  return wanted;
}

// The reduced dimensions before `dim` survive the first stage whole, and `dim` as `pieces`.
struct Cut {
  int64_t dim = 0;
  int64_t pieces = 1;
};

Cut ChooseCut(DimSpan dims, DimSpan reduced, int64_t wanted, bool may_pad) {
  size_t i = 0;
  for (; i + 1 < reduced.size() && dims[reduced[i]] <= wanted; ++i) wanted /= dims[reduced[i]];
  const int64_t size = dims[reduced[i]];
  const int64_t length = CeilDiv(size, EvenPieces(size, std::min(wanted, size)));
  if (!may_pad && size % length != 0) {
    return {reduced[i], i + 1 < reduced.size() ? size : WholePieces(size, std::min(wanted, size))};
  }
  return {reduced[i], CeilDiv(size, length)};  // No piece is all padding.
}

Instruction* PaddedPieces(Builder& b, Instruction* x, Instruction* fill, const Cut& cut) {
  Dims dims = x->dims();
  const int64_t padding = RoundUp(dims[cut.dim], cut.pieces) - dims[cut.dim];
  dims[cut.dim] = CeilDiv(dims[cut.dim], cut.pieces);
  dims.insert(dims.begin() + cut.dim, cut.pieces);
  return b.Reshape(b.PadInDim(x, fill, cut.dim, 0, padding), dims);
}

bool Split(Builder& b, Instruction& reduce, const Target& target, bool may_pad) {
  const int64_t wanted = PiecesWanted(Projection::OfReduce(reduce), target);
  if (wanted < 2) return false;
  const size_t count = reduce.operands().size() / 2;
  Instructions inputs(reduce.operands().begin(), reduce.operands().begin() + count);
  Instructions inits(reduce.operands().begin() + count, reduce.operands().end());
  Computation* combiner = reduce.called[0];
  const ElementType type = inputs[0]->type();

  Dims reduced = reduce.as<DimensionsAttrs>().dimensions;
  std::ranges::sort(reduced);
  const Cut cut = ChooseCut(inputs[0]->dims(), reduced, wanted, may_pad);
  if (cut.pieces == 1 && cut.dim == reduced[0]) return false;
  Dims first, second;
  for (int64_t d : reduced) {
    if (d >= cut.dim) first.push_back(d + 1);
    if (d <= cut.dim) second.push_back(d);
  }

  Instructions parts;
  if (const std::optional<Opcode> opcode = MonoidOf(reduce)) {
    // Partial results stay wide, as they would inside one kernel.
    const ElementType wide = IsNarrowFloat(type) ? ElementType::kF32 : type;
    if (wide != type) combiner = b.Combiner(*opcode, wide);
    inits = {b.Convert(inits[0], wide)};
    Instruction* identity = b.Constant(*IdentityOf(*combiner));
    parts = {b.Reduce(PaddedPieces(b, b.Convert(inputs[0], wide), identity, cut), identity, first,
                      combiner)};
  } else {
    inputs.push_back(b.FillInteger(inputs[0]->shape.WithType(ElementType::kPred), 1));
    for (Instruction*& x : inputs)
      x = PaddedPieces(b, x, b.FillInteger(Shape::Scalar(x->type()), 0), cut);
    parts = ReducePresent(b, InstructionSpan(inputs).first(count), inputs.back(), first, *combiner);
    parts.pop_back();
  }
  parts.insert(parts.end(), inits.begin(), inits.end());
  Instructions results =
      ResultsOf(b, b.Add(Opcode::kReduce, parts, DimensionsAttrs{second}, {combiner}));
  results[0] = b.Convert(results[0], type);
  ReplaceResults(b, reduce, results);
  return true;
}

}  // namespace

absl::StatusOr<bool> SplitReductions(Module& module, PassContext& context) {
  // A value that several ops read would have to be stored before it could be padded.
  absl::flat_hash_set<const Instruction*> over_pairs;
  for (const Computation* computation : module.ArrayComputations()) {
    const Instructions order = computation->PostOrder();
    const Dims sources = LargestSources(order);
    for (const Instruction* op : order) {
      if (op->is(Opcode::kReduce) && OutgrowsItsSources(*op->operand(0), sources)) {
        over_pairs.insert(op);
      }
    }
  }
  return RewriteEach(module, Opcode::kReduce, [&](Builder& b, Instruction& reduce) {
    return Split(b, reduce, context.target, /*may_pad=*/!over_pairs.contains(&reduce));
  });
}

}  // namespace meshloom
