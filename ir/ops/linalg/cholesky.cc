// A band of rows at a time: a matmul takes off what the rows above contribute, and a loop
// eliminates within the band. A matrix that is not positive definite gives NaN everywhere.

#include <algorithm>
#include <cmath>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/linalg/matrices.h"

namespace meshloom {
namespace math {
namespace {

// Only the upper triangle is read.
Expr FactorBand(Expr band) {
  const int64_t height = band.dim(-2);
  const auto eliminate = [&](Expr j, const Exprs& carried, const Exprs& /*fixed*/) -> Exprs {
    const Expr rows = carried[0];
    const Expr row = At(rows, -2, j);
    const Expr multiples = Adjoint(Columns(row, 0, height)) / Real(At(row, -1, j));
    return {Where(RowNumbers(rows) > j, rows - multiples * row, rows)};
  };
  band = Loop("cholesky", height - 1, {band}, {}, eliminate)[0];
  const Expr roots = Sqrt(Real(Diagonal(band)));
  const Expr rows = RowNumbers(band), columns = ColumnNumbers(band);
  return Where(rows < columns, band / roots, Where(rows == columns, roots, 0));
}

Expr UpperCholesky(Expr a) {
  const int64_t n = a.dim(-1), block = BlockSize(n, 16);
  Expr u = a.Filled(0);
  for (int64_t start = 0; start < n; start += block) {
    const int64_t limit = std::min(start + block, n);
    Expr band = Columns(Rows(a, start, limit), start, n);
    if (start > 0) {
      const Expr above = Columns(Rows(u, 0, start), start, n);
      band = band - MatMul(Adjoint(Columns(above, 0, limit - start)), above);
    }
    u = WithBlock(u, FactorBand(band), start, start);
  }
  return Where(ReduceOver(Opcode::kMinimum, Real(Diagonal(u)), -2) > 0, u, NAN);
}

absl::StatusOr<Shape> CholeskyShape(const ShapeQuery& query) {
  MESHLOOM_TRY(MatrixSizes::OfSquare(*query.operands[0]).status());
  return query.operands[0]->shape;
}

Exprs CholeskyFormula(const Instruction& op, const Exprs& operands) {
  const Expr a = operands[0];
  return {op.as<TriangleAttrs>().lower ? Transposed(UpperCholesky(Transposed(a)))
                                       : UpperCholesky(a)};
}

}  // namespace
}  // namespace math

OpInfo CholeskyOp() {
  return math::MatrixOp<math::CholeskyFormula>(Opcode::kCholesky, "cholesky", "expand-cholesky", 1,
                                               math::CholeskyShape)
      .With<TriangleAttrs>();
}

}  // namespace meshloom
