// Ops that rearrange or repeat every element: reshape, transpose, broadcast and reverse.

#include <algorithm>
#include <optional>

#include "ir/analysis/reshapes.h"
#include "passes/simplify/rules.h"

namespace meshloom::simplify {
namespace {

using enum Opcode;

Dims NonUnitDims(DimSpan sizes, DimSpan dims) {
  Dims result;
  for (int64_t dim : dims) {
    if (sizes[dim] != 1) result.push_back(dim);
  }
  return result;
}

Dims NonUnitDims(DimSpan sizes) { return NonUnitDims(sizes, Sequence(0, sizes.size())); }

std::optional<Dims> ThroughReshape(const Instruction& reshape, DimSpan dims) {
  return DimsAfterReshape(reshape.operand(0)->dims(), reshape.dims(), dims);
}

// Any selection from an array whose elements are all one scalar is that scalar again.
Instruction* MoveUniform(const Instruction& op, Builder& b) {
  Instruction* scalar = ScalarSource(op.operand(0));
  return scalar == nullptr ? nullptr : b.Broadcast(scalar, op.dims());
}

Instruction* MergeReshapes(const Instruction& op, Builder& b) {
  if (op.operand(0)->shape == op.shape) return op.operand(0);
  const Instruction* inner = OperandIf(op, kReshape);
  return inner == nullptr ? nullptr : b.Reshape(inner->operand(0), op.dims());
}

// reshape(broadcast(x)) => broadcast(x), if only the added dimensions change.
Instruction* ReshapeOfBroadcast(const Instruction& op, Builder& b) {
  const Instruction* broadcast = OperandIf(op, kBroadcast);
  if (broadcast == nullptr) return nullptr;
  const Dims dims = NonUnitDims(broadcast->dims(), DimensionsOf(*broadcast));
  const std::optional<Dims> places = ThroughReshape(op, dims);
  if (!places) return nullptr;
  return b.Broadcast(b.Reshape(broadcast->operand(0), Pick(op.dims(), *places)), op.dims(),
                     *places);
}

// An iota stays one if its dimension survives.
Instruction* MoveIota(const Instruction& op, Builder& b) {
  const Instruction* iota = OperandIf(op, kIota);
  if (iota == nullptr) return nullptr;
  const int64_t dim = iota->as<IotaAttrs>().dimension;
  if (op.is(kBroadcast)) return b.Iota(op.shape, DimensionsOf(op)[dim]);
  if (op.is(kTranspose)) return b.Iota(op.shape, InversePermutation(DimensionsOf(op))[dim]);
  const std::optional<Dims> places = ThroughReshape(op, {dim});
  return places ? b.Iota(op.shape, places->front()) : nullptr;
}

Instruction* UnitIota(const Instruction& op, Builder& b) {
  return op.shape.dim(op.as<IotaAttrs>().dimension) == 1 ? b.FillInteger(op.shape, 0) : nullptr;
}

Instruction* MergeTransposes(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, kTranspose);
  if (inner == nullptr) return nullptr;
  return b.Transpose(inner->operand(0), Pick(DimensionsOf(*inner), DimensionsOf(op)));
}

// A transpose that moves only dimensions of size one moves no data.
Instruction* TransposeAsReshape(const Instruction& op, Builder& b) {
  if (!std::ranges::is_sorted(NonUnitDims(op.operand(0)->dims(), DimensionsOf(op)))) return nullptr;
  return b.Reshape(op.operand(0), op.dims());
}

Instruction* TransposeOfBroadcast(const Instruction& op, Builder& b) {
  const Instruction* broadcast = OperandIf(op, kBroadcast);
  if (broadcast == nullptr) return nullptr;
  return b.Broadcast(broadcast->operand(0), op.dims(),
                     Pick(InversePermutation(DimensionsOf(op)), DimensionsOf(*broadcast)));
}

// A broadcast that also permutes becomes a transpose of the small array and a plain broadcast.
Instruction* SortBroadcast(const Instruction& op, Builder& b) {
  const Dims& dims = DimensionsOf(op);
  if (std::ranges::is_sorted(dims)) return nullptr;
  Dims order = Sequence(0, dims.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return dims[i]; });
  return b.Broadcast(b.Transpose(op.operand(0), order), op.dims(), Pick(dims, order));
}

Instruction* MergeBroadcasts(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, kBroadcast);
  if (inner == nullptr) return nullptr;
  return b.Broadcast(inner->operand(0), op.dims(), Pick(DimensionsOf(op), DimensionsOf(*inner)));
}

// A broadcast that repeats nothing. A scalar's stays, so that it is still seen to be uniform.
Instruction* BroadcastAsReshape(const Instruction& op, Builder& b) {
  Instruction* x = op.operand(0);
  if (x->shape == op.shape) return x;
  if (x->dims().empty() || x->shape.element_count() != op.shape.element_count()) return nullptr;
  return b.Reshape(x, op.dims());
}

// broadcast(reshape(x)) => broadcast(x), if the reshape only adds dimensions of size one.
Instruction* BroadcastOfReshape(const Instruction& op, Builder& b) {
  const Instruction* reshape = OperandIf(op, kReshape);
  if (reshape == nullptr) return nullptr;
  const Dims dims = NonUnitDims(reshape->dims());
  if (Pick(reshape->dims(), dims) != reshape->operand(0)->dims()) return nullptr;
  return b.Broadcast(reshape->operand(0), op.dims(), Pick(DimensionsOf(op), dims));
}

Instruction* MergeReverses(const Instruction& op, Builder& b) {
  const Instruction* inner = OperandIf(op, kReverse);
  Dims dims;
  for (int64_t dim : NonUnitDims(op.dims())) {
    const bool by_inner = inner != nullptr && Contains(DimensionsOf(*inner), dim);
    if (Contains(DimensionsOf(op), dim) != by_inner) dims.push_back(dim);
  }
  if (inner != nullptr) return b.Reverse(inner->operand(0), dims);
  return dims.empty() || dims != DimensionsOf(op) ? b.Reverse(op.operand(0), dims) : nullptr;
}

}  // namespace

Rules ReshapingRules() {
  return {
      {{kDynamicSlice, kGather, kReshape, kReverse, kSlice, kTranspose}, MoveUniform},
      {{kReshape}, MergeReshapes},
      {{kReshape}, ReshapeOfBroadcast},
      {{kBroadcast, kReshape, kTranspose}, MoveIota},
      {{kIota}, UnitIota},
      {{kTranspose}, MergeTransposes},
      {{kTranspose}, TransposeOfBroadcast},
      {{kTranspose}, TransposeAsReshape},
      {{kBroadcast}, SortBroadcast},
      {{kBroadcast}, MergeBroadcasts},
      {{kBroadcast}, BroadcastAsReshape},
      {{kBroadcast}, BroadcastOfReshape},
      {{kReverse}, MergeReverses},
  };
}

}  // namespace meshloom::simplify
