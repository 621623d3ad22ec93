#include "ir/ops/linalg/matrices.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/ops/composite/parts.h"
#include "ir/ops/factors.h"
#include "ir/rewrite.h"

namespace meshloom::math {

Instruction* ExpandMatrixOp(const Instruction& op, Builder& b, MatrixFormula* formula) {
  Exprs operands = ExprsOf(b, op.operands());
  for (Expr& x : operands) x = x.As(ComputeType(x.type()));
  const std::vector<Shape> shapes = op.shape.Arrays();
  const Exprs results = formula(op, operands);
  Instructions arrays;
  for (size_t i = 0; i < shapes.size(); ++i) {
    arrays.push_back(Reshape(results[i], shapes[i].dims()).As(shapes[i].type()).get());
  }
  return AsResultOf(op, arrays, b);
}

ShardingRule BatchFactors(const Instruction& op) {
  const int64_t rank = op.operand(0)->shape.rank();
  return ParallelExcept(op, {rank - 2, rank - 1});
}

absl::StatusOr<MatrixSizes> MatrixSizes::Of(const Instruction& array) {
  const Dims& dims = array.dims();
  if (dims.size() < 2) return BadInput(array.shape.ToString(), " is not a matrix");
  if (std::max(dims.end()[-2], dims.back()) > INT32_MAX / 4) {
    return BadInput(array.shape.ToString(), " has too many rows or columns");
  }
  return MatrixSizes{{dims.begin(), dims.end() - 2}, dims.end()[-2], dims.back()};
}

absl::StatusOr<MatrixSizes> MatrixSizes::OfSquare(const Instruction& array) {
  MESHLOOM_ASSIGN(MatrixSizes sizes, Of(array));
  if (sizes.rows != sizes.columns) return BadInput(array.shape.ToString(), " is not square");
  return sizes;
}

int64_t BlockSize(int64_t size, int64_t least) {
  constexpr int64_t kFewBlocks = 32, kMostBlocks = 256, kWideEnough = 128;
  const int64_t wanted = std::bit_ceil<uint64_t>(CeilDiv(size, kFewBlocks));
  return std::max(std::clamp(wanted, least, kWideEnough), CeilDiv(size, kMostBlocks));
}

Expr RowNumbers(Expr x) { return x.With(x.builder().Iota({ElementType::kS32, {x.dim(-2), 1}}, 0)); }
Expr ColumnNumbers(Expr x) { return x.With(x.builder().Iota({ElementType::kS32, {x.dim(-1)}}, 0)); }

Expr WithBlock(Expr x, Expr block, int64_t row, int64_t column) {
  Builder& b = x.builder();
  Instructions starts(x.rank() - 2, b.Index(0));
  starts.insert(starts.end(), {b.Index(row), b.Index(column)});
  return x.With(b.DynamicUpdateSlice(x.get(), block.get(), starts));
}

Expr OrderOf(Expr column, bool descending) {
  return column.With(Argsort(column.builder(), AsList(column).get(), descending)[1]);
}

Expr PickRows(Expr x, Expr order) {
  const int64_t rows = x.rank() - 2;
  if (x.shape().element_count() == 0) return x;
  Dims sizes(x.rank(), 1);
  sizes.back() = x.dim(-1);
  const GatherAttrs attrs = {.offset_dims = {rows + 1},
                             .collapsed_slice_dims = {rows},
                             .start_index_map = {rows},
                             .operand_batching_dims = Sequence(0, rows),
                             .start_indices_batching_dims = Sequence(0, rows),
                             .index_vector_dim = rows + 1,
                             .slice_sizes = std::move(sizes)};
  return x.With(x.builder().Add(Opcode::kGather, {x.get(), order.get()}, attrs));
}

Expr Transposed(Expr x) {
  const int64_t rank = x.rank();
  return x.With(
      x.builder().Transpose(x.get(), Concat(Sequence(0, rank - 2), {rank - 1, rank - 2})));
}

Expr MatMul(Expr a, Expr b) {
  const Dims batch = Sequence(0, a.rank() - 2);
  const DotAttrs attrs = {
      batch, {a.rank() - 1}, batch, {a.rank() - 2}, {OperandPrecision::kHighest}};
  return a.With(a.builder().Dot(a.get(), b.get(), attrs, a.type()));
}

Expr Identity(Expr like, int64_t rows, int64_t columns) {
  const Shape shape = like.shape().WithDim(like.Axis(-2), rows).WithDim(like.Axis(-1), columns);
  const Expr zeros = like.With(like.builder().Fill(shape, 0));
  return Where(RowNumbers(zeros) == ColumnNumbers(zeros), 1, zeros);
}

Expr Diagonal(Expr x) {
  const int64_t count = std::min(x.dim(-2), x.dim(-1));
  const Expr flat = ReshapeLast(x, 2, {x.dim(-2) * x.dim(-1), 1});
  std::vector<SliceRange> ranges;
  for (const int64_t size : flat.dims()) ranges.push_back({0, size});
  ranges.end()[-2] = {0, count == 0 ? 0 : (count - 1) * (x.dim(-1) + 1) + 1, x.dim(-1) + 1};
  return x.With(x.builder().Slice(flat.get(), std::move(ranges)));
}

Expr LargestOf(Expr x) {
  return ReduceOver(Opcode::kMaximum, ReduceOver(Opcode::kMaximum, x, -1), -2);
}

Expr PowerOfTwoNear(Expr size) {
  const double least = SmallestNormal(size.type());
  const Expr bits = Min(Max(size, least), 1 / least).Bits() & size.Scalar(HUGE_VAL).Bits();
  return size.With(size.builder().BitcastConvert(bits.get(), size.type()));
}

}  // namespace meshloom::math
