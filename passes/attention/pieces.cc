#include "passes/attention/pieces.h"

#include <algorithm>

#include "ir/analysis/contractions.h"
#include "ir/analysis/reshapes.h"
#include "ir/ops/op_table.h"

namespace meshloom {
namespace {

// Beyond this many ops a value is sliced as it is, which bounds the recursion.
constexpr int kMostRedone = 256;

int64_t PositionIn(DimSpan values, int64_t value) {
  return std::ranges::find(values, value) - values.begin();
}

Stretch Along(int64_t dim, const Stretch& stretch) { return {dim, stretch.start, stretch.limit}; }

Shape ShapeOfPiece(const Instruction& op, const Stretch& stretch) {
  return op.shape.WithDim(stretch.dim, stretch.limit - stretch.start);
}

}  // namespace

int64_t DimAfterDot(const Instruction& dot, int side, int64_t dim) {
  const OperandDims dims = DimsOfOperand(dot, side);
  if (Contains(dims.batch, dim)) return PositionIn(dims.batch, dim);
  const int64_t first_free = side == 0 ? dims.batch.size() : dot.shape.rank() - dims.free.size();
  return first_free + PositionIn(dims.free, dim);
}

std::optional<int64_t> JoinedDim(const Instruction& op) {
  if (op.is(Opcode::kConcatenate)) return op.as<DimensionsAttrs>().dimensions[0];
  if (!op.is(Opcode::kPad)) return std::nullopt;
  std::optional<int64_t> joined;
  for (int64_t dim = 0; dim < op.shape.rank(); ++dim) {
    const Padding& padding = op.as<PadAttrs>().padding[dim];
    if (padding == Padding()) continue;
    if (joined || padding.low < 0 || padding.high < 0 || padding.interior != 0) return std::nullopt;
    joined = dim;
  }
  return joined;
}

Instruction* Pieces::Of(Instruction* value, const Stretch& stretch, Redo redo) {
  if (stretch.limit - stretch.start == value->shape.dim(stretch.dim)) return value;
  const std::tuple key(value, stretch.dim, stretch.start, stretch.limit);
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  const OriginPtr outer = b_.origin();
  if (value->origin != nullptr) b_.set_origin(value->origin);
  Instruction* piece = ++depth_ < kMostRedone ? Redone(*value, stretch, redo) : nullptr;
  --depth_;
  if (piece == nullptr) piece = b_.SliceInDim(value, stretch.dim, stretch.start, stretch.limit);
  b_.set_origin(outer);
  return made_[key] = piece;
}

Instruction* Pieces::Like(const Instruction& op, const Stretch& stretch, InstructionSpan operands) {
  Instruction* piece = b_.computation().AddClone(op, operands);
  piece->shape = ShapeOfPiece(op, stretch);
  return piece;
}

Instruction* Pieces::Redone(const Instruction& op, const Stretch& stretch, Redo redo) {
  using enum Opcode;
  const int64_t dim = stretch.dim;
  if (JoinedDim(op) == dim) return OfJoin(op, stretch, redo);
  if (op.is(kSlice)) return OfSlice(op, stretch, redo);
  if (op.is(kIota)) return OfIota(op, stretch);
  if (op.is(kDot)) return redo == Redo::kDots ? OfDot(op, stretch) : nullptr;

  Instructions operands = op.operands();
  if (op.is(kBroadcast)) {
    const int64_t from = PositionIn(op.as<DimensionsAttrs>().dimensions, dim);
    if (from < operands[0]->shape.rank()) {
      operands[0] = Of(operands[0], Along(from, stretch), std::min(redo, Redo::kArithmetic));
    }
  } else if (op.is(kTranspose)) {
    operands[0] = Of(operands[0], Along(op.as<DimensionsAttrs>().dimensions[dim], stretch), redo);
  } else if (op.is(kReshape)) {
    const std::optional<Dims> from = DimsAfterReshape(op.dims(), operands[0]->dims(), {dim});
    if (!from) return nullptr;
    operands[0] = Of(operands[0], Along(from->front(), stretch), redo);
  } else if ((Has(op, kElementwise) || op.is(kShardingConstraint)) && redo != Redo::kMoves) {
    for (Instruction*& x : operands) x = x->shape.rank() == 0 ? x : Of(x, stretch, redo);
  } else {
    return nullptr;
  }
  return Like(op, stretch, operands);
}

Instruction* Pieces::OfJoin(const Instruction& op, const Stretch& stretch, Redo redo) {
  const bool pads = op.is(Opcode::kPad);
  int64_t offset = pads ? op.as<PadAttrs>().padding[stretch.dim].low : 0;
  for (Instruction* part :
       InstructionSpan(op.operands()).subspan(0, pads ? 1 : op.operands().size())) {
    const Stretch inside = {stretch.dim, stretch.start - offset, stretch.limit - offset};
    const int64_t size = part->shape.dim(stretch.dim);
    if (inside.start >= 0 && inside.limit <= size) return Of(part, inside, redo);
    if (inside.limit > 0 && inside.start < size) return nullptr;
    offset += size;
  }
  return b_.Broadcast(op.operand(1), ShapeOfPiece(op, stretch).dims());
}

Instruction* Pieces::OfSlice(const Instruction& op, const Stretch& stretch, Redo redo) {
  std::vector<SliceRange> ranges = op.as<SliceAttrs>().ranges;
  SliceRange& range = ranges[stretch.dim];
  if (range.stride != 1) return nullptr;
  const Stretch inside = {stretch.dim, range.start + stretch.start, range.start + stretch.limit};
  range = {0, stretch.limit - stretch.start, 1};
  return b_.Slice(Of(op.operand(0), inside, redo), ranges);
}

Instruction* Pieces::OfIota(const Instruction& op, const Stretch& stretch) {
  if (op.as<IotaAttrs>().dimension != stretch.dim || stretch.start == 0) {
    return Like(op, stretch, {});
  }
  // Counted in a type that holds every position, as a narrow float may not.
  const Shape shape =
      ShapeOfPiece(op, stretch)
          .WithType(stretch.limit > INT32_MAX ? ElementType::kS64 : ElementType::kS32);
  Instruction* positions = b_.Iota(shape, stretch.dim);
  return b_.Convert(b_.Binary(Opcode::kAdd, positions, b_.FillInteger(shape, stretch.start)),
                    op.type());
}

Instruction* Pieces::OfDot(const Instruction& op, const Stretch& stretch) {
  Instructions operands = op.operands();
  for (const int side : {0, 1}) {
    const OperandDims dims = DimsOfOperand(op, side);
    for (const int64_t dim : Concat(dims.batch, dims.free)) {
      if (DimAfterDot(op, side, dim) != stretch.dim) continue;
      operands[side] = Of(operands[side], Along(dim, stretch), Redo::kMoves);
    }
  }
  return Like(op, stretch, operands);
}

}  // namespace meshloom
