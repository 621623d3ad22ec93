#include "spmd/overlap/cut.h"

#include <algorithm>

#include "ir/ops/op_table.h"

namespace meshloom::overlap {
namespace {

std::optional<Cut> AcrossReshape(const Dims& from, const Dims& to, const Cut& cut) {
  int64_t outer = Product(DimSpan(from).first(cut.dim)) * cut.outer;
  for (int64_t dim = 0; dim < to.size(); ++dim) {
    if (outer % to[dim] == 0) {
      outer /= to[dim];
    } else if (cut.size != from[cut.dim]) {  // Padding only carries over to the same dimension.
      return outer == 1 && to[dim] == from[cut.dim] ? std::optional(cut.At(dim)) : std::nullopt;
    } else {
      return to[dim] % outer == 0 ? std::optional(Cut{dim, to[dim], outer}) : std::nullopt;
    }
  }
  return std::nullopt;
}

// Whether `whole` is `part` with more at the end of the cut dimension.
bool OnlyExtends(const Instruction& whole, const Instruction& part, const Cut& cut) {
  return cut.outer == 1 && part.shape.WithDim(cut.dim, cut.size) == whole.shape &&
         part.dims()[cut.dim] <= cut.size;
}

// The dimensions of an array in which the pieces are slices of dimension `cut.dim + 1`.
Dims Unfolded(Dims dims, const Cut& cut) {
  dims[cut.dim] /= cut.outer;
  dims.insert(dims.begin() + cut.dim, cut.outer);
  return dims;
}

Instruction* StartOf(Builder& builder, const Cut& cut, const Piece& piece) {
  return builder.Binary(Opcode::kMultiply, piece.number, builder.Index(cut.extent() / piece.count));
}

}  // namespace

std::optional<Cut> CutOfResult(const Instruction& op, const Cut& cut) {
  if (Has(op, kElementwise)) return cut;
  if (op.is(Opcode::kReshape)) return AcrossReshape(op.operand(0)->dims(), op.dims(), cut);
  if (op.is(Opcode::kTranspose)) {
    return cut.At(InversePermutation(op.as<DimensionsAttrs>().dimensions)[cut.dim]);
  }
  if (!op.is(Opcode::kSlice)) return std::nullopt;
  const SliceRange& range = op.as<SliceAttrs>().ranges[cut.dim];
  const bool trims = range.start == 0 && range.stride == 1 && OnlyExtends(*op.operand(0), op, cut);
  return trims ? std::optional(cut) : std::nullopt;
}

std::optional<Cut> CutOfOperands(const Instruction& op, const Cut& cut) {
  if (Has(op, kElementwise)) return cut;
  if (op.is(Opcode::kReshape)) return AcrossReshape(op.dims(), op.operand(0)->dims(), cut);
  if (op.is(Opcode::kTranspose)) return cut.At(op.as<DimensionsAttrs>().dimensions[cut.dim]);
  if (!op.is(Opcode::kPad)) return std::nullopt;
  const bool at_end = std::ranges::all_of(op.as<PadAttrs>().padding, [](const Padding& padding) {
    return padding.low == 0 && padding.interior == 0;
  });
  return at_end && OnlyExtends(op, *op.operand(0), cut) ? std::optional(cut) : std::nullopt;
}

Shape PieceShape(const Shape& whole, const Cut& cut, int64_t count) {
  return whole.WithDim(cut.dim, cut.size / count);
}

Instruction* ReadPiece(Builder& builder, Instruction* whole, const Cut& cut, const Piece& piece) {
  const int64_t size = cut.extent() / piece.count;
  Instruction* start = StartOf(builder, cut, piece);
  if (cut.outer == 1) return builder.DynamicSliceInDim(whole, cut.dim, start, size);
  Instruction* unfolded = builder.Reshape(whole, Unfolded(whole->dims(), cut));
  return builder.Reshape(builder.DynamicSliceInDim(unfolded, cut.dim + 1, start, size),
                         PieceShape(whole->shape, cut, piece.count).dims());
}

Instruction* WritePiece(Builder& builder, Instruction* whole, Instruction* value, const Cut& cut,
                        const Piece& piece) {
  Instruction* start = StartOf(builder, cut, piece);
  if (cut.outer == 1) return builder.DynamicUpdateInDim(whole, value, cut.dim, start);
  Instruction* updated = builder.DynamicUpdateInDim(
      builder.Reshape(whole, Unfolded(whole->dims(), cut)),
      builder.Reshape(value, Unfolded(value->dims(), cut)), cut.dim + 1, start);
  return builder.Reshape(updated, whole->dims());
}

}  // namespace meshloom::overlap
