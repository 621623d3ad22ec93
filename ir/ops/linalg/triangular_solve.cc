// Substitution a block at a time. The diagonal blocks are inverted together, so there is no loop.

#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/factors.h"
#include "ir/ops/linalg/matrices.h"

namespace meshloom {
namespace math {
namespace {

// Each step doubles the size of the diagonal blocks that are inverted.
Expr InvertTriangle(Expr triangle) {
  const Expr apart = RowNumbers(triangle) ^ ColumnNumbers(triangle);
  Expr inverse = Where(apart == 0, 1 / triangle, 0);
  for (int64_t size = 1; size < triangle.dim(-1); size *= 2) {
    const Expr corners = Where((apart >= size) & (apart < 2 * size), triangle, 0);
    inverse = inverse - MatMul(inverse, MatMul(corners, inverse));
  }
  return inverse;
}

// The triangles of the diagonal blocks, as a batch. The last is filled up with the identity.
Expr DiagonalBlocks(Expr a, int64_t block, bool lower, bool unit_diagonal) {
  const int64_t n = a.dim(-1);
  Exprs blocks;
  for (int64_t start = 0; start < n; start += block) {
    const int64_t limit = std::min(start + block, n);
    Expr x = PadTo(PadTo(Columns(Rows(a, start, limit), start, limit), -1, block), -2, block);
    if (limit - start < block)
      x = Where(RowNumbers(x) < limit - start, x, Identity(x, block, block));
    blocks.push_back(ReshapeLast(x, 2, {1, block, block}));
  }
  const Expr all = Join(blocks, -3);
  const Expr rows = RowNumbers(all), columns = ColumnNumbers(all);
  const Expr inside = Where(lower ? rows >= columns : rows <= columns, all, 0);
  return unit_diagonal ? Where(rows == columns, 1, inside) : inside;
}

absl::StatusOr<Shape> SolveShape(const ShapeQuery& query) {
  MESHLOOM_ASSIGN(const MatrixSizes a, MatrixSizes::OfSquare(*query.operands[0]));
  MESHLOOM_ASSIGN(MatrixSizes b, MatrixSizes::Of(*query.operands[1]));
  (query.attrs.as<SolveAttrs>().left_side ? b.rows : b.columns) = a.rows;
  const Shape shape = a.Batched(query.operands[0]->type(), {b.rows, b.columns});
  MESHLOOM_TRY(shape_rules::ExpectShape("the right-hand side", query.operands[1]->shape, shape));
  return shape;
}

// The right-hand sides are independent too.
ShardingRule SolveFactors(const Instruction& op) {
  ShardingRule rule = BatchFactors(op);
  const int64_t dim = op.shape.rank() - (op.as<SolveAttrs>().left_side ? 1 : 2);
  rule.operands[1][dim] = rule.results[0][dim] =
      rule.Add(Factor::Kind::kParallel, op.shape.dim(dim));
  return rule;
}

Exprs SolveFormula(const Instruction& op, const Exprs& operands) {
  const auto& attrs = op.as<SolveAttrs>();
  Expr a = attrs.transpose_a == Transposition::kAdjoint ? Conj(operands[0]) : operands[0];
  // x a = b is a' x' = b'.
  const bool flips = (attrs.transpose_a != Transposition::kNone) == attrs.left_side;
  if (flips) a = Transposed(a);
  const auto side = [&](Expr x) { return attrs.left_side ? x : Transposed(x); };
  return {side(SolveTriangle(a, side(operands[1]), attrs.lower != flips, attrs.unit_diagonal))};
}

}  // namespace

Expr SolveTriangle(Expr a, Expr b, bool lower, bool unit_diagonal) {
  if (b.shape().element_count() == 0) return b;
  const int64_t n = a.dim(-1), block = std::min(n, BlockSize(n, 32)), blocks = CeilDiv(n, block);
  const Expr triangles = DiagonalBlocks(a, block, lower, unit_diagonal);
  const Expr inverses = InvertTriangle(triangles);
  Expr x = b;
  for (int64_t step = 0; step < blocks; ++step) {
    const int64_t i = lower ? step : blocks - 1 - step;
    const int64_t start = i * block, limit = std::min(start + block, n);
    const auto own = [&](Expr all) {
      const Expr one = ReshapeLast(Slice(all, -3, i, i + 1), 3, {block, block});
      return Columns(Rows(one, 0, limit - start), 0, limit - start);
    };
    const int64_t first_known = lower ? 0 : limit, last_known = lower ? start : n;
    Expr rest = Rows(x, start, limit);
    if (step > 0) {
      rest = rest - MatMul(Columns(Rows(a, start, limit), first_known, last_known),
                           Rows(x, first_known, last_known));
    }
    // One correction by the residual makes an inverse about as stable as substitution.
    const Expr guess = MatMul(own(inverses), rest);
    x = WithBlock(x, guess + MatMul(own(inverses), rest - MatMul(own(triangles), guess)), start, 0);
  }
  return x;
}

}  // namespace math

OpInfo TriangularSolveOp() {
  return math::MatrixOp<math::SolveFormula>(Opcode::kTriangularSolve, "triangular-solve",
                                            "expand-triangular-solve", 2, math::SolveShape)
      .With<SolveAttrs>()
      .Splits(math::SolveFactors);
}

}  // namespace meshloom
