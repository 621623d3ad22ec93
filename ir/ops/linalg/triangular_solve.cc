// A band of rows at a time: a matmul takes off what the known rows contribute, and a loop
// substitutes within the band. Inverting its triangle would be quicker, but is not stable.

#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/factors.h"
#include "ir/ops/linalg/matrices.h"

namespace meshloom {
namespace math {
namespace {

Expr Substitute(Expr triangle, Expr band, bool lower, bool unit_diagonal) {
  const int64_t last = band.dim(-2) - 1;
  const auto eliminate = [&](Expr trip, const Exprs& carried, const Exprs& fixed) -> Exprs {
    const Expr j = lower ? trip : last - trip;
    const Expr rows = carried[0], column = At(fixed[0], -1, j);
    const Expr known = unit_diagonal ? At(rows, -2, j) : At(rows, -2, j) / At(column, -2, j);
    return {
        Where(lower ? RowNumbers(rows) > j : RowNumbers(rows) < j, rows - column * known, rows)};
  };
  band = Loop("substitute", last, {band}, {triangle}, eliminate)[0];
  return unit_diagonal ? band : band / Diagonal(triangle);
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
  const int64_t n = a.dim(-1), block = BlockSize(n, 16), blocks = CeilDiv(n, block);
  Expr x = b;
  for (int64_t step = 0; step < blocks; ++step) {
    const int64_t i = lower ? step : blocks - 1 - step;
    const int64_t start = i * block, limit = std::min(start + block, n);
    const Expr own = Rows(a, start, limit);
    const int64_t first_known = lower ? 0 : limit, last_known = lower ? start : n;
    Expr rest = Rows(x, start, limit);
    if (step > 0) {
      rest = rest - MatMul(Columns(own, first_known, last_known), Rows(x, first_known, last_known));
    }
    x = WithBlock(x, Substitute(Columns(own, start, limit), rest, lower, unit_diagonal), start, 0);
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
