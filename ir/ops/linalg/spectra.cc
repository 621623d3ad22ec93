// eigh(a) gives the eigenvectors of a Hermitian matrix, as columns, and its eigenvalues, rising.
// svd(a) gives the singular values, falling, then U and the adjoint of V.

#include <algorithm>

#include "ir/ops/composite/composite_ops.h"
#include "ir/ops/linalg/jacobi.h"
#include "ir/ops/linalg/matrices.h"

namespace meshloom {
namespace math {
namespace {

absl::StatusOr<Shape> EighShape(const ShapeQuery& query) {
  const Shape& shape = query.operands[0]->shape;
  MESHLOOM_ASSIGN(const MatrixSizes a, MatrixSizes::OfSquare(*query.operands[0]));
  return Shape::Tuple({shape, a.Batched(PartType(shape.type()), {a.rows})});
}

Exprs EighFormula(const Instruction& op, const Exprs& operands) {
  Expr a = operands[0];
  if (a.shape().element_count() == 0) return {a, Real(Diagonal(a))};
  const Expr rows = RowNumbers(a), columns = ColumnNumbers(a);
  const Expr is_given = op.as<TriangleAttrs>().lower ? rows > columns : rows < columns;
  a = Where(rows == columns, Real(a), Where(is_given, a, Adjoint(a)));
  const Expr scale = PowerOfTwoNear(LargestOf(Abs(a)));
  a = a * (1 / scale);
  const Expr v = JacobiVectors(a, Diagonalize::kMatrix);
  const Expr values = ReduceOver(Opcode::kAdd, Real(MatMul(v, a) * Conj(v)), -1) * scale;
  const Expr order = OrderOf(values, /*descending=*/false);
  return {Adjoint(PickRows(v, order)), PickRows(values, order)};
}

absl::StatusOr<Shape> SvdShape(const ShapeQuery& query) {
  const ElementType type = query.operands[0]->type();
  MESHLOOM_ASSIGN(const MatrixSizes a, MatrixSizes::Of(*query.operands[0]));
  const bool full = query.attrs.as<SvdAttrs>().full_matrices;
  return Shape::Tuple({a.Batched(PartType(type), {a.least()}),
                       a.Batched(type, {a.rows, full ? a.rows : a.least()}),
                       a.Batched(type, {full ? a.columns : a.least(), a.columns})});
}

// The columns of A V are orthogonal, so its R is diagonal. Its Q is unitary even where they vanish.
Exprs TallSvd(Expr a, bool full) {
  const int64_t m = a.dim(-2), n = a.dim(-1);
  const Expr basis = Identity(a, m, full ? m : n);
  if (a.shape().element_count() == 0) return {Real(Diagonal(a)), basis, Identity(a, n, n)};
  const Expr scale = PowerOfTwoNear(LargestOf(Abs(a)));
  a = a * (1 / scale);
  Expr square = a;
  if (m > n) {
    const Expr packed = Rows(HouseholderQr(a).packed, 0, n);
    square = Where(RowNumbers(packed) <= ColumnNumbers(packed), packed, 0);
  }
  Expr v = JacobiVectors(square, Diagonalize::kGram);
  const Expr images = MatMul(v, Adjoint(a));
  const Expr by_norm =
      OrderOf(ReduceOver(Opcode::kAdd, SquaredAbs(images), -1), /*descending=*/true);
  const Reflectors q = HouseholderQr(Adjoint(PickRows(images, by_norm)));
  const Expr diagonal = Real(Diagonal(q.packed));
  v = PickRows(v, by_norm) * CopySign(1, diagonal);

  // Rounding may have left neighbours out of order.
  const Expr order = OrderOf(Abs(diagonal), /*descending=*/true);
  const Expr reordered = Transposed(PickRows(Identity(a, n, n), order));
  return {PickRows(Abs(diagonal), order) * scale,
          Reflect(q, WithBlock(basis, reordered, 0, 0), /*adjoint=*/false), PickRows(v, order)};
}

Exprs SvdFormula(const Instruction& op, const Exprs& operands) {
  const Expr a = operands[0];
  const bool full = op.as<SvdAttrs>().full_matrices;
  if (a.dim(-2) >= a.dim(-1)) return TallSvd(a, full);
  const Exprs tall = TallSvd(Adjoint(a), full);
  return {tall[0], Adjoint(tall[2]), Adjoint(tall[1])};
}

}  // namespace
}  // namespace math

OpInfo EighOp() {
  return math::MatrixOp<math::EighFormula>(Opcode::kEigh, "eigh", "expand-eigh", 1, math::EighShape)
      .With<TriangleAttrs>();
}

OpInfo SvdOp() {
  return math::MatrixOp<math::SvdFormula>(Opcode::kSvd, "svd", "expand-svd", 1, math::SvdShape)
      .With<SvdAttrs>();
}

}  // namespace meshloom
